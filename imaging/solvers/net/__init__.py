"""The unrolled network, run by ONNX Runtime."""
