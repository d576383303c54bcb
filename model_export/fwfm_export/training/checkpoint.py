"""A model with all that further training needs. Bundles are exported from it, and carry it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import orjson
import torch

from fwfm.bundle import files
from fwfm.bundle.manifest import Manifest, Record, Training
from fwfm.encoding.encoded import Integers
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.errors import FwfmError
from fwfm_export.dataset.log import ClickLog, Part
from fwfm_export.examples import Examples
from fwfm_export.export import write_bundle
from fwfm_export.networks.base import Network
from fwfm_export.training.calibration import logits_of
from fwfm_export.training.loss import Figures
from fwfm_export.training.models import build_network
from fwfm_export.training.options import Options, read_options
from fwfm_export.training.sightings import Sightings

FILE = "checkpoint.npz"
RETRAIN = "make one that can be updated with `fwfm train DATA --like BUNDLE --out NEW`"


class Memory(Record):
    """What the model remembers of its rows as a whole."""

    impressions: float  # logged, of those that `fwfm train` had
    level_variance: float  # how far off the bias may be
    doubt: str | None = None  # why the latest update's rows were not believed


class OtherColumns(NamedTuple):
    """The columns of the log that are no fields."""

    label: str | None
    weight: str | None
    impressions: str | None
    time: str | None
    ignored: tuple[str, ...]


@dataclass
class Checkpoint:
    """For m features in n fields. A feature's weights are its rows of all tables side by side, W in all.

    network    gives the logits of unsampled traffic
    evidence   [m]     the loss's curvature, summed over each feature's impressions and faded with age
    variances  [n, W]  of a feature's weights before any row has it: the inverse of the L2 that they bear
    sightings  [m]     NULL's are not used
    waiting            for each field, the sightings of the features that have yet to reach --min-count
    passing            the ids of the features that the latest rows brought and hardly used. It is not saved
    """

    network: Network
    vocabulary: Vocabulary
    options: Options
    evidence: Figures
    variances: Figures
    sightings: Sightings
    waiting: list[Sightings]
    memory: Memory
    passing: Integers = field(default_factory=lambda: np.zeros(0, np.int64))

    def logits(self, log: ClickLog, part: Part) -> Figures:
        return logits_of(self.network, log.examples(self.vocabulary, part))

    def foreseen_logits(self, examples: Iterable[Examples]) -> Figures:
        """Of rows just learnt, as later rows will score: those bring new values too, which fall to NULL."""
        vocabulary = self.vocabulary
        ids = np.arange(vocabulary.size)
        ids[self.passing] = vocabulary.offsets.repeat(vocabulary.sizes)[self.passing]

        def hidden(batch: Examples) -> Examples:
            batch.encoded.ids[:] = ids[batch.encoded.ids]
            if batch.encoded.tails is not None:
                batch.encoded.tails.ids[:] = ids[batch.encoded.tails.ids]
            return batch

        return logits_of(self.network, map(hidden, examples))

    def export(self, out: str | Path, columns: OtherColumns, training: Training) -> Manifest:
        """Writes the bundle. It carries this checkpoint if updates can go on from it."""
        rate = self.options.sampling_rate
        bias = self.network.bias.data
        unsampled = bias.clone()
        optional_files = {FILE: lambda path: self._save(path, unsampled)}
        resumable = not self.options.hashes_ids and not training.interrupted
        bias -= math.log(rate)  # a bundle records the sampling rate, and its graphs correct for it
        try:
            return write_bundle(
                out,
                self.network,
                self.vocabulary,
                model=self.options.model_name,
                sampling_rate=rate,
                ignored=columns.ignored,
                label=columns.label,
                weight_column=columns.weight,
                impressions_column=columns.impressions,
                time_column=columns.time,
                training=training,
                optional_files=optional_files if resumable else None,
            )
        finally:
            bias.copy_(unsampled)

    def _save(self, path: Path, bias: torch.Tensor) -> None:
        weights = self.network.weights() | {"bias": bias}
        arrays: dict[str, Any] = {f"weights.{name}": each.detach().numpy() for name, each in weights.items()}
        np.savez(
            path,
            allow_pickle=False,
            evidence=self.evidence.astype(np.float32),
            variances=self.variances,
            sightings=self.sightings,
            waiting=np.concatenate(self.waiting),
            waiting_sizes=[len(each) for each in self.waiting],
            memory=self.memory.model_dump_json(),
            **arrays,
        )

    @classmethod
    def load(cls, bundle: Path, manifest: Manifest) -> Self:
        options = read_options({}, manifest)
        _require_checkpoint(bundle, manifest, options)
        for name in (FILE, files.FEATURES, files.TABLE):
            files.verify_file(bundle / name, manifest)
        vocabulary = Vocabulary(manifest.fields, manifest.sizes, np.load(bundle / files.TABLE))
        features = orjson.loads((bundle / files.FEATURES).read_bytes())
        vocabulary.features = [features[name] for name in manifest.names]
        network = build_network(vocabulary, options)
        with np.load(bundle / FILE, allow_pickle=False) as saved:
            for name, weights in network.weights().items():
                weights.data.copy_(torch.from_numpy(saved[f"weights.{name}"]))
            return cls(
                network,
                vocabulary,
                options,
                saved["evidence"].astype(np.float64),
                saved["variances"],
                saved["sightings"],
                np.split(saved["waiting"], saved["waiting_sizes"].cumsum()[:-1]),
                Memory.model_validate_json(saved["memory"].item()),
            )


def _require_checkpoint(bundle: Path, manifest: Manifest, options: Options) -> None:
    if options.hashes_ids:
        raise FwfmError(f"{manifest.model} models have no training state; train with --model lr, fm or fwfm")
    if manifest.training and manifest.training.interrupted:
        raise FwfmError(f"{bundle} has no training state, as its training was interrupted; {RETRAIN}")
    if FILE not in manifest.optional_files:
        raise FwfmError(f"{bundle} has no training state, as it was imported or is from fwfm 0.1; {RETRAIN}")
    if not (bundle / FILE).exists():
        raise FwfmError(f"{bundle} has lost its training state; copy {FILE} back, or {RETRAIN}")
