"""`jit`: trace a function on lazy arrays, and lower what its results need as one program."""
