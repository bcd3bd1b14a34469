"""Plans for the mask functions."""
