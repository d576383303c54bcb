"""Serve click predictions from Field-weighted Factorization Machines."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fwfm.errors import BundleError, FwfmError, InputError

# onnxruntime reads this once, as it is imported, and otherwise reports to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from fwfm.model.model import Model, load

__all__ = ["BundleError", "FwfmError", "InputError", "Model", "load"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `fwfm --help` does not wait for numba and onnxruntime.
    if name not in __all__:
        raise AttributeError(f"module 'fwfm' has no attribute {name!r}")
    return getattr(import_module("fwfm.model.model"), name)
