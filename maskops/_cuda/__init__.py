"""The CUDA driver, memory, and kernels' compiling and launching. Only `launcher` needs Triton."""
