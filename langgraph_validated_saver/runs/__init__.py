"""A run from its start to its end: its lease, its writes, its outputs and its progress."""
