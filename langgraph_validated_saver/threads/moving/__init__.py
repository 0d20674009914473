"""Copying threads from any checkpointer and to any."""
