"""What can be learnt from code alone, once for each code object."""
