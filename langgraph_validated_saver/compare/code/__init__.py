"""A captured function as a tree that the rules can rewrite, and what they need to know about it."""
