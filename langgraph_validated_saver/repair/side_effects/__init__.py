"""Keeping a repair from repeating or orphaning what a run did outside its state."""
