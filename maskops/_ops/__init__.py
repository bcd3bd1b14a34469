"""Each operation's checks and result shapes, stated once for every back end.

An operation takes a back end and its arguments, with each array as an `Input`, and returns its
results as a flat list. It must work on symbolic integers, and look at data only through `Backend`.
"""
