"""Mending a stale thread: `plan`, `rerun`, `accept` and `invalidate`.

Two words run through this package. What is *recorded* belongs to the run that is stored in the
database. What is *live* belongs to the run that repairs it.

A `rerun` goes through the files in this order:

1. `starting_point` finds the *base*, the last checkpoint that nothing stale has gone into. It reads
   the run from there (`history`) and what changed (`changes`) into a `StaleRun`.
2. `forecast` works out what will happen. It is the whole of `plan`, and refuses a repair early.
3. `rerun` copies the thread into memory and runs the graph on the copy, from the base. `replay/`
   directs that run: each task is reused, runs, or is left waiting. `side_effects/` stops it before
   it repeats or orphans an act.
4. `rerun` publishes the new branch in one transaction.

`accept` runs nothing. It rewrites the latest checkpoints (`checkpoint_rewrite`) for `renames` and
a `migration`, and files their results under the new graph.
"""
