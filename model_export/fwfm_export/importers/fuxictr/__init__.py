"""Runs of FuxiCTR 2.x. Its pickled feature processor is never opened, and no setting is evaluated."""

import logging
from pathlib import Path

from fwfm.errors import FwfmError
from fwfm_export.importers.fuxictr.columns import read_columns
from fwfm_export.importers.fuxictr.layout import dataset_settings, find_data_folder, find_experiment
from fwfm_export.importers.fuxictr.weights import read_checkpoint, read_weights
from fwfm_export.importers.source import ImportedModel, read_json

log = logging.getLogger(__name__)


def read_run(
    source: Path, name: str | None, config: Path | None, checkpoint: Path | None, data: Path | None
) -> ImportedModel:
    experiment = find_experiment(source, name, config, checkpoint)
    state = read_checkpoint(experiment.checkpoint)
    try:
        settings = experiment.settings | dataset_settings(experiment)
        task = settings.get("task", "binary_classification")
        if task != "binary_classification":
            raise FwfmError(
                f"{experiment.name} was trained for {task}, so its scores are not click probabilities"
            )
        data = data or find_data_folder(source, experiment, settings.get("data_root", "../data"))
        log.info("importing %s, with the vocabulary in %s", experiment.checkpoint, data)
        if "feature_cols" not in settings or not (data / "feature_vocab.json").is_file():
            raise FwfmError(
                f"{experiment.name} cannot score raw values without feature_vocab.json in "
                f"{data} and feature_cols in dataset_config.yaml; if FuxiCTR was given ready-made ids, "
                "export the model with your own vocabulary as plain arrays"
            )
        feature_map = read_json(data / "feature_map.json")
        columns, unused = read_columns(settings, feature_map, read_json(data / "feature_vocab.json"))
        weights = read_weights(state, columns, settings.get("linear_type"))
        label, *other_labels = feature_map["labels"]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FwfmError(
            f"the settings, feature_map.json and feature_vocab.json of {experiment.name} do not belong "
            f"together, or are not FuxiCTR 2.x's ({type(error).__name__}: {error})"
        ) from None
    return ImportedModel(
        fields=[column.field for column in columns],
        features=[column.features for column in columns],
        weights=weights,
        label=label,
        ignored=[*unused, *other_labels],
    )
