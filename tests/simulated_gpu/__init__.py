"""A simulated ``cuda:0``, for machines without a GPU.

It computes on the CPU but reports itself as CUDA, so that CUDA's autocast rules and every branch
for a GPU apply. It raises where devices are mixed, and counts calls, waits and uploads. It says
nothing about real kernels: their speed, their rounding or their races.

It needs a CUDA build of torch and g++, and it changes torch for the rest of its process.
"""

from tests.simulated_gpu.device import Counts, SimulatedGPU
from tests.simulated_gpu.driver import simulate_gpu, why_not_simulated

__all__ = ["Counts", "SimulatedGPU", "simulate_gpu", "why_not_simulated"]
