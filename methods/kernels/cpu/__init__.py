"""CPU kernels for float32 models with frozen convolution and linear weights."""
