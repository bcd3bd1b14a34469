"""Triton kernels, and the named tuples that are their arguments.

Kernels move data as integers of the same width, so every move is bit-exact and one variant serves
all dtypes of a width. Upper-case names, None and the lengths of tuples are known at compile time.
An absent tuple is empty, because Triton 3.6 cannot test a tuple that holds a None or a str.
One that is read in a loop ends with a constant, or 3.6 forgets those in the tuples within it.
"""
