"""Which processor kernels are compiled for. An image is built on one and runs on others."""

import os
from collections.abc import Mapping

import numba
from llvmlite import binding

# Two levels of x86-64, as LLVM names their features. Most servers made since 2015 have both.
V2_FEATURES = ("cx16", "sahf", "popcnt", "sse3", "sse4.1", "sse4.2", "ssse3")
V3_FEATURES = (*V2_FEATURES, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")


def portable_target(features: Mapping[str, bool]) -> str:
    """The better of the image's two targets that a processor with these features can run."""
    return "x86-64-v3" if all(features.get(name) for name in V3_FEATURES) else "generic"


def choose_target() -> None:
    """Call it before any kernel is defined. Outside the image, numba's own choice stands."""
    if os.environ.get("FWFM_PORTABLE_KERNELS") and numba.config.CPU_NAME is None:
        numba.config.CPU_NAME = portable_target(binding.get_host_cpu_features())
        numba.config.CPU_FEATURES = ""
