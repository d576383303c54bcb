"""Finds the files of one FuxiCTR experiment, and reads its settings as FuxiCTR does."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from fwfm.errors import FwfmError
from fwfm_export.importers.source import read_json

Settings = dict[str, Any]

SEARCH_DEPTH = 5  # enough to reach model_zoo/FwFM/checkpoints/DATASET/ from the top of a FuxiCTR clone


@dataclass(frozen=True)
class Experiment:
    """One training run that a `model_config.yaml` describes."""

    name: str
    settings: Settings  # the model's, over those of `Base`
    config: Path  # the folder that describes it
    checkpoint: Path

    @property
    def dataset(self) -> str:
        return str(self.settings["dataset_id"])


def find_experiment(
    source: Path, name: str | None, config: Path | None, checkpoint: Path | None
) -> Experiment:
    """The one trained experiment that the arguments leave. Which to deploy is never guessed."""
    described = list(_described(config or source))
    if not described:
        raise FwfmError(
            f"{config or source} holds neither plain arrays (vocabulary.json and weights.npz) nor a FuxiCTR "
            "experiment (model_config.yaml); if a run's configuration lies elsewhere, give --config"
        )
    if name is not None:
        known = _listed(sorted({title for title, _, _ in described}))
        described = [entry for entry in described if entry[0] == name]
        if not described:
            raise FwfmError(f"no experiment is named {name!r}; model_config.yaml describes {known}")

    stored = [checkpoint] if checkpoint else _below(source, "*.model")
    found = [
        Experiment(title, settings, folder, path)
        for title, settings, folder in described
        for path in ([checkpoint] if checkpoint and name else _checkpoints(title, settings, folder, stored))
        if checkpoint in (None, path)
    ]
    if not found:
        raise FwfmError(
            f"found no checkpoint named EXPERIMENT.model for {_listed([entry[0] for entry in described])}; "
            "give its path as --checkpoint and its experiment as --experiment"
        )
    usable = [experiment for experiment in found if experiment.settings.get("model") == "FwFM"]
    if not usable:
        raise FwfmError(
            f"{found[0].name} is a {found[0].settings.get('model')} model; only FwFM can be imported"
        )
    _refuse_several("--experiment", {experiment.name for experiment in usable})
    _refuse_several("--checkpoint", {experiment.checkpoint.resolve() for experiment in usable})
    if not _copies_agree(usable):
        _refuse_several("--config", {experiment.config for experiment in usable})
    return usable[0]


def dataset_settings(experiment: Experiment) -> Settings:
    for path in _config_files(experiment.config, "dataset_config"):
        settings = _read_yaml(path).get(experiment.dataset)
        if settings is not None:
            return dict(settings)
    raise FwfmError(
        f"no dataset_config.yaml in {experiment.config} describes the dataset {experiment.dataset!r}"
    )


def find_data_folder(source: Path, experiment: Experiment, data_root: str) -> Path:
    """The folder that holds the dataset's `feature_map.json` and `feature_vocab.json`."""
    configured = [
        start / data_root / experiment.dataset / "feature_map.json" for start in _starts(experiment.config)
    ]
    # Files inside `source` come first: a copied run's `data_root` may point at data that was since rebuilt.
    inside = _maps_of(experiment, _below(source, "feature_map.json"))
    outside = _maps_of(experiment, configured)
    folders = inside & outside or inside or outside
    if not folders:
        raise FwfmError(
            f"found no feature_map.json of dataset {experiment.dataset!r}; give its folder as --data"
        )
    _refuse_several("--data", folders)
    return folders.pop()


def _refuse_several(option: str, choices: Collection[object]) -> None:
    if len(choices) > 1:
        raise FwfmError(f"several runs fit; pick one with {option}: {_listed(sorted(map(str, choices)))}")


def _copies_agree(copies: Sequence[Experiment]) -> bool:
    first, *others = [(copy.settings, dataset_settings(copy)) for copy in copies]
    return all(other == first for other in others)


def _described(root: Path) -> Iterator[tuple[str, Settings, Path]]:
    for folder in sorted({path.parent for path in _below(root, "model_config*")}):
        entries = {
            k: v for path in _config_files(folder, "model_config") for k, v in _read_yaml(path).items()
        }
        base = entries.pop("Base", {})
        for name, settings in entries.items():
            if "dataset_id" in base | settings:
                yield name, base | settings, folder


def _checkpoints(name: str, settings: Settings, config: Path, stored: Sequence[Path]) -> list[Path]:
    """FuxiCTR saves to MODEL_ROOT/DATASET/EXPERIMENT.model, but people also gather the files elsewhere."""
    dataset = str(settings["dataset_id"])
    named = [path for path in stored if path.stem == name]
    root = Path(str(settings.get("model_root", "checkpoints")))
    configured = [start / root / dataset / f"{name}.model" for start in _starts(config)]
    return (
        [path for path in named if path.parent.name == dataset]
        or [path for path in named if path.parent.parent.name != root.name]  # not another dataset's
        or [path for path in configured if path.is_file()]
    )


def _maps_of(experiment: Experiment, paths: Sequence[Path]) -> set[Path]:
    return {
        path.parent.resolve()
        for path in paths
        if path.is_file() and read_json(path).get("dataset_id") == experiment.dataset
    }


def _starts(config: Path) -> list[Path]:
    """Folders that FuxiCTR may have run in: the settings' paths are relative to that."""
    folder = config.resolve()
    return [folder, *folder.parents[:2]]


def _below(root: Path, pattern: str) -> list[Path]:
    # Unlike `rglob`, this follows links, which is how large data folders are usually attached.
    return sorted(path for depth in range(SEARCH_DEPTH) for path in root.glob("[!.]*/" * depth + pattern))


def _config_files(folder: Path, kind: str) -> list[Path]:
    return list(folder.glob(f"{kind}.yaml")) or sorted(folder.glob(f"{kind}/*.yaml"))


def _read_yaml(path: Path) -> Settings:
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise FwfmError(f"{path} is not plain YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise FwfmError(f"{path} must map names to their settings")
    return {str(name): settings for name, settings in content.items() if isinstance(settings, dict)}


def _listed(names: Sequence[object], most: int = 12) -> str:
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")
