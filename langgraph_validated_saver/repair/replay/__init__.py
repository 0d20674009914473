"""The run that repairs a thread: each task is reused, runs, or is left waiting.

`director` hears the events of that run, and follows the old path with a `path_tracker` for each
graph. `decider` chooses for each task, with the `matcher`, and `standins` carries the choice out.
`running_task` watches over a task that really runs, and `kept_work` saves what it has paid for.
`redone_edits` makes people's edits again.
"""
