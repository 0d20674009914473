"""Proving that a change leaves a thread's results as they were, by replaying the changed nodes.

`prover` finds the stale results and stores the proofs. `jobs` turns a result into a job, which
`workers` sends to a fresh process. There `seal` cuts the process off from the world, and `replay`
runs the node against its trace. docs/proofs.md is the user's view.
"""
