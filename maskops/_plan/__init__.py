"""The Triton lowerings: each primitive as allocations, launches and waits, recorded on a trace.

A file here launches the kernels of the file with the same name in `_kernels`.
"""
