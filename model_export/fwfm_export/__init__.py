"""Everything offline: reading logs, training, export, import and analysis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import fwfm  # noqa: F401  (turns onnxruntime's telemetry off before any module here imports it)

if TYPE_CHECKING:
    from fwfm_export.analysis.compare import compare as compare
    from fwfm_export.analysis.report import report as report
    from fwfm_export.catalogue import publish_catalogue as publish_catalogue
    from fwfm_export.checking import QualityCheck as QualityCheck
    from fwfm_export.evaluation import evaluate as evaluate
    from fwfm_export.importers.run import import_model as import_model
    from fwfm_export.importers.tensors import export_tensors as export_tensors
    from fwfm_export.scoring import score as score
    from fwfm_export.simulation import simulate as simulate
    from fwfm_export.training.run import train as train
    from fwfm_export.updating.run import update as update

_HOMES = {
    "QualityCheck": "checking",
    "compare": "analysis.compare",
    "evaluate": "evaluation",
    "export_tensors": "importers.tensors",
    "import_model": "importers.run",
    "publish_catalogue": "catalogue",
    "report": "analysis.report",
    "score": "scoring",
    "simulate": "simulation",
    "train": "training.run",
    "update": "updating.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    # Lazy, so that scoring a file does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'fwfm_export' has no attribute {name!r}")
    return getattr(import_module(f"fwfm_export.{_HOMES[name]}"), name)
