"""Holds each exported graph to the torch network that it was traced from, in float64."""

import copy
import math
from pathlib import Path

import numpy as np
import torch

from fwfm.bundle import files
from fwfm.encoding.encoded import Encoded, Tails
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.errors import FwfmError
from fwfm.model.graph import Graph
from fwfm.model.model import Model
from fwfm_export.networks.base import Network
from fwfm_export.networks.cells import Cells

CHECKED_ROWS = 67
LONGEST_TAIL = 3


def require_agreement(exported: Model, folder: Path, network: Network) -> None:
    scorer = exported.scorer
    encoded = _random_rows(exported.vocabulary)
    exact = copy.deepcopy(network, {id(network.tables): network.tables}).double()
    cells = Cells.of(encoded)
    with torch.no_grad():
        rows = {name: cells.pool(each.double()) for name, each in network.gather(cells.ids.long()).items()}
        logits = exact.logits(rows).numpy() + math.log(exported.manifest.sampling_rate)
        sizes = torch.cat(exact.terms(rows)).abs().sum(0).numpy()
    slack = 1e-5 * (1 + np.abs(logits) + sizes)
    low = torch.from_numpy(logits - slack).sigmoid().numpy() * (1 - 1e-6) - 1e-30
    high = torch.from_numpy(logits + slack).sigmoid().numpy() * (1 + 1e-6) + 1e-30

    stock = Graph(folder / files.MODEL_GRAPH, scorer.tables)
    scores = [scorer.probabilities(encoded), stock.probabilities(encoded)]
    if scorer.takes_context:
        scores.append(scorer.probabilities(_with_contexts(encoded)))
    terms = scorer.terms(encoded)
    summed = terms.bias + terms.linear.sum(1, np.float64) + terms.pairs.sum(1, np.float64)
    if not ((low <= scores) & (scores <= high)).all() or not (np.abs(summed - logits) <= slack).all():
        raise FwfmError("the exported graphs do not reproduce the torch model, so the bundle was not kept")


def _random_rows(vocabulary: Vocabulary) -> Encoded:
    """Each field's first and last ids are among them."""
    random = np.random.default_rng(0)
    sizes = np.array(vocabulary.sizes)
    n = len(vocabulary.sizes)
    places = random.integers(0, sizes, (CHECKED_ROWS, n))
    places[0] = 0
    places[1] = sizes - 1
    encoded = Encoded(np.arange(n, dtype=np.int32), (vocabulary.offsets + places).astype(np.int32))
    lengths = random.integers(LONGEST_TAIL + 1, size=places.shape, dtype=np.int32)
    lengths[:, [not field.is_list for field in vocabulary.fields]] = 0
    if vocabulary.weighted:
        encoded.weights = (1 / (1 + lengths)).astype(np.float32)
    if vocabulary.has_lists:
        fields = np.tile(encoded.fields, CHECKED_ROWS).repeat(lengths.ravel())
        tail_ids = vocabulary.offsets[fields] + random.integers(0, sizes[fields])
        encoded.tails = Tails(lengths, tail_ids.astype(np.int32))
    return encoded


def _with_contexts(encoded: Encoded) -> Encoded:
    """The same rows, each with all but the first third of its fields in a context of its own."""
    is_own = encoded.fields < max(len(encoded.fields) // 3, 1)
    weights = np.ones(encoded.ids.shape, np.float32) if encoded.weights is None else encoded.weights
    context = Encoded(encoded.fields, encoded.ids, np.where(is_own, np.float32(0), weights))
    own = Encoded(encoded.fields[is_own], encoded.ids.compress(is_own, 1), context=context)
    own.owners = np.arange(len(encoded), dtype=np.int32)
    if encoded.weights is not None:
        own.weights = encoded.weights.compress(is_own, 1)
    if encoded.tails is not None:
        lengths = encoded.tails.lengths
        member_is_own = is_own[encoded.tails.cells() % len(is_own)]
        own.tails = Tails(lengths.compress(is_own, 1), encoded.tails.ids[member_is_own])
        context.tails = Tails(np.where(is_own, np.int32(0), lengths), encoded.tails.ids[~member_is_own])
    return own
