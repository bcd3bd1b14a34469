"""From a call's arguments to its program."""
