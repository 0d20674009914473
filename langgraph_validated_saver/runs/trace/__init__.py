"""What each task did: its calls, its reads and writes outside the state, and its acts.

`model` has the data types. A graph's `Traces` gives each task a `TaskTracer`, whose `Recorder`
builds the trace from what the process-wide hooks in `hooks/` report. `stored` reads traces back.
docs/traces.md is the user's view.
"""
