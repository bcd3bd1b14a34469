"""Plans for the group functions."""
