"""The walk from a node through the live values that its code reaches."""
