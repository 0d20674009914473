"""Proving that a change leaves a thread's results as they were, by replaying the changed nodes.

In the command's process, `prover` leads the work:

    stored_proofs   reads a thread, and later stores its proofs
    stale_nodes     asks the captures what has changed; `callees` says which replies still hold
    planning        turns the stored run into `jobs`, unless `obstacles` has a reason against it
    sharing         tells which jobs need only one replay
    process         sends a job to the sealed process, and keeps its limits

In the sealed process, `worker` imports the app and `seal` cuts it off from the world:

    replay          runs one job on LangGraph's own loop
    task_replay     judges one task: `serving` answers its calls, `matching` compares its writes
    loose_ends      finds effects that were left for later

`reasons` and `results` word the outcome. docs/proof.md is the user's view.
"""
