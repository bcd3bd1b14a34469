"""What a CPU program calls. These see NumPy arrays and plain numbers, never a view or a plan."""
