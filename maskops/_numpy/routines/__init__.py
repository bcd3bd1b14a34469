"""Do a CPU program's work, on NumPy arrays and plain numbers. No routine sees a view or a plan."""
