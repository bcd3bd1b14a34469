"""The Triton back end: each operation as allocations, launches and waits, recorded on a trace."""
