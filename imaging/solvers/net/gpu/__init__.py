"""Finds NVIDIA's GPU, and proves each session on it against the CPU before it is used."""

from subframes.imaging.solvers.net.gpu.driver import Gpu, NoGpuError, find_gpu, first_gpu_name

__all__ = ["Gpu", "NoGpuError", "find_gpu", "first_gpu_name"]
