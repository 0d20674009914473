"""Proving that a change leaves a thread's results as they were, by replaying the changed nodes.

`prover` finds the stale results and stores the proofs. `planning` turns them into `jobs`, which
`process` sends to a fresh `worker`. There `seal` cuts the process off from the world, and `replay`
runs each node against its trace, with `serving` and `matching`. docs/proof.md is the user's view.
"""
