"""The run that repairs a thread: each task is reused, runs, or is left waiting.

- `director` hears the events of that run, and follows the old path with a `path_tracker` for each
  graph. `redone_edits` makes people's edits again.
- `decider` chooses for each `live_task`. The `matcher` finds it a recorded result, by `states`,
  `consulted_outputs` and `standing_answers`.
- `standins` and `cloning` put a recorded result in a task's place.
- `running_task` watches over a task that really runs, and `kept_work` saves what it has paid for.
"""
