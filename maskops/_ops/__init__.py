"""The operations: each checks its arguments, and rewrites the call onto primitives.

An operation takes a `Context` and its arguments by name, with each array as an `Input`, and returns
its results as a flat list. It must work on symbolic integers, and see data only through primitives.
"""
