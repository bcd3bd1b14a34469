"""The NumPy back end, for CPU arrays."""
