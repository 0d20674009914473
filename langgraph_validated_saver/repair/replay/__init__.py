"""The run that repairs a thread: each task is reused, run, or left waiting."""
