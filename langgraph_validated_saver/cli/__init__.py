"""The `validated-saver` command. It drives the saver only through its public methods.

`app` lists the commands, and turns their errors into messages and exit statuses. Each command is a
function whose docstring is its help:

    releasing, checking, proving   before a deploy; `advice` says what settles each cause
    reviewing                      questions, answers and the page
    reading, showing               threads, their state and their timelines
    repairing                      plan, rerun and invalidate
    upkeep, copying                the database

A command gets its graph and saver from a `Workspace`, which uses `loading` for the user's code and
`databases` for the database. It reads `options`, chooses threads with `selecting` or `paging`, and
prints through `terminal`. How a thread reads to a person is in `views`, which the page shares.
"""
