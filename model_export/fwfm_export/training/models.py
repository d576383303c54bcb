"""The untrained network that some options ask for."""

import math
import os

import numpy as np
import torch
from torch import Tensor

from fwfm.encoding.vocabulary import Vocabulary
from fwfm.errors import FwfmError
from fwfm_export import processes
from fwfm_export.dataset.dataset import Dataset
from fwfm_export.networks.base import Network
from fwfm_export.networks.baselines import FFM, LR, Poly2
from fwfm_export.networks.fwfm import FwFM
from fwfm_export.networks.variants import FM, FwFMOnes
from fwfm_export.training.options import USUAL_DIM, Options

EMBEDDING_START = 0.03  # small, so that the data and not the draw decide which way the vectors grow
LINEAR_START = 0.1
PAIR_START = 3.0  # about what the weights of one field's pairs add up to
MOST_PAIR_SLOTS = 1 << 22
BYTES_PER_WEIGHT = 18  # itself, its average, the best average and its successor, and the optimiser's state


class Unsuitable(FwfmError):
    """A model that cannot take this log's fields, or that this machine's memory cannot train."""


def build_network(vocabulary: Vocabulary, options: Options, rows: int = 1) -> Network:
    """`rows` is how many it will train on, which sizes Poly2's table."""
    network = _untrained(vocabulary, options, rows)
    try:
        return network.adapt_to(vocabulary.fields)
    except FwfmError as error:
        raise Unsuitable(str(error)) from None


def _untrained(vocabulary: Vocabulary, options: Options, rows: int) -> Network:
    n = len(vocabulary.fields)
    m = vocabulary.size
    k = options.dim or USUAL_DIM
    random = np.random.default_rng(options.seed)

    def vectors(*shape: int) -> Tensor:
        _require_memory(math.prod(shape) * k)
        return torch.from_numpy(random.standard_normal((*shape, k), np.float32)).mul_(EMBEDDING_START)

    if options.hashes_ids and n < 2:
        raise FwfmError(f"--model {options.model} needs at least two fields; use --model lr")
    if options.model == "lr":
        return LR(n, torch.zeros(m))
    if options.model == "poly2":
        slots = options.hash_size or _pair_slots(vocabulary, rows)
        _require_memory(2 * slots)
        return Poly2(n, torch.zeros(m), torch.zeros(slots))
    if options.model == "ffm":
        return FFM(n, torch.zeros(m), vectors(min(options.hash_size or m, m), n - 1))
    if options.model == "fm":
        return FM(n, vectors(m), torch.zeros(m))

    v = vectors(m)
    r = torch.full((n * (n - 1) // 2,), PAIR_START / n)
    linear = options.linear or "filv"
    if linear == "ones":
        network: FwFM = FwFMOnes(n, v, r)
    elif linear == "filv":
        network = FwFM(n, v, r, linear, LINEAR_START * math.sqrt(min(n, 40)) * vectors(n).sign())
    else:
        network = FwFM(n, v, r, linear, torch.zeros(m) if linear == "lw" else vectors(m))
    if options.groups:
        network.group(_groups(vocabulary, options.groups))
    return network


def _require_memory(weights: int) -> None:
    """Of the smallest machine, so that all processes agree on what is too large."""
    needed = weights * BYTES_PER_WEIGHT
    present = min(processes.from_each(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")))
    if needed > present:
        raise Unsuitable(
            f"training {weights:,} weights takes {needed / 2**30:.0f} GiB of memory, and there are "
            f"{present / 2**30:.0f}; raise --min-count, or lower --dim or --hash-size"
        )


def _pair_slots(vocabulary: Vocabulary, rows: int) -> int:
    """A few times as many as there can be pairs of features in the rows, so that few collide."""
    sizes = np.array(vocabulary.sizes)
    pairs = np.triu(np.minimum(np.outer(sizes, sizes), rows), 1).sum()
    return min(1 << math.ceil(math.log2(4 * pairs)), MOST_PAIR_SLOTS)


def with_groups_resolved(options: Options, dataset: Dataset) -> Options:
    """With each group's members spelt as the fields are, whatever their letter case and spaces."""
    if not options.groups:
        return options
    table = dataset.log.table
    fields = {
        table.resolve(field.name): field.name for field in dataset.vocabulary.fields if field.name in table
    }
    groups = {}
    owners: dict[str, str] = {}
    for group, members in options.groups.items():
        columns = [table.resolve(member) for member in members]
        for column in columns:
            if owners.setdefault(column, group) != group:
                raise FwfmError(
                    f"{column!r} is in the groups {owners[column]!r} and {group!r}; keep it in one"
                )
        groups[group] = tuple(fields.get(column, column) for column in columns)
    return options.model_copy(update={"groups": groups})


def _groups(vocabulary: Vocabulary, groups: dict[str, tuple[str, ...]]) -> list[int]:
    """Each field's group. The fields that no group names form one more."""
    owners = {member: group for group, members in groups.items() for member in members}
    names = [owners.get(field.name) for field in vocabulary.fields]
    distinct = list(dict.fromkeys(names))
    return [distinct.index(name) for name in names]
