"""From a call's arguments to its program, or to NumPy."""
