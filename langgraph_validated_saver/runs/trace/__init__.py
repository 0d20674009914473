"""What each task did: its calls, its reads and writes outside the state, and its acts.

`model` has the data types. `recorder` builds a trace while a task runs, from what the process-wide
hooks in `hooks/` report. docs/traces.md is the user's view.
"""
