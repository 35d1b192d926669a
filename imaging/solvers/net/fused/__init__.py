"""The tuned CPU path: convolutions run in ONNX Runtime, and all between them in fused numba kernels."""
