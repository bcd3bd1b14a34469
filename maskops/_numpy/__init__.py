"""Plan, once for a class of calls, which NumPy routines to run on the call's views.

A special path stays only if results or memory depend on it, or if it has made some call over 2
times quicker. Its comment names the case, with the time of a whole call on each side. Unless it
says otherwise, that is on 1M float32 items, and on one core of an AMD EPYC with NumPy 2.4.
"""
