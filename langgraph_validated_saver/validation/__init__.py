"""What a run has used, and whether a graph would still produce it."""
