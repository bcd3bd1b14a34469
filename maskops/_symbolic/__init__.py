"""Integers that stand for any value of a class of calls. Nothing here knows of arrays."""
