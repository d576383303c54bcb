"""Serve click predictions from Field-weighted Factorization Machines."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fwfm.errors import BundleError, CatalogueError, FwfmError, InputError

# onnxruntime reads this once, as it is imported, and otherwise reports to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from fwfm.folder.auctioneer import Auctioneer, load_catalogue
    from fwfm.folder.commands import promote, publish, rollback
    from fwfm.folder.status import status
    from fwfm.http.embedded import create_app
    from fwfm.model.model import Model, load

__all__ = [
    "Auctioneer",
    "BundleError",
    "CatalogueError",
    "FwfmError",
    "InputError",
    "Model",
    "create_app",
    "load",
    "load_catalogue",
    "promote",
    "publish",
    "rollback",
    "status",
]
_HOMES = {
    "Auctioneer": "fwfm.folder.auctioneer",
    "Model": "fwfm.model.model",
    "create_app": "fwfm.http.embedded",
    "load": "fwfm.model.model",
    "load_catalogue": "fwfm.folder.auctioneer",
    "promote": "fwfm.folder.commands",
    "publish": "fwfm.folder.commands",
    "rollback": "fwfm.folder.commands",
    "status": "fwfm.folder.status",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that `fwfm --help` does not wait for numba and onnxruntime.
    if name not in _HOMES:
        raise AttributeError(f"module 'fwfm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
