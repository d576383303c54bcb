"""Makes one row of the rows that count impressions of the same features."""

import numpy as np
from numpy.typing import NDArray

from fwfm.encoding.encoded import Encoded
from fwfm.encoding.vocabulary import Vocabulary
from fwfm_export.dataset.log import ClickLog, Part


def merged(log: ClickLog, vocabulary: Vocabulary, part: Part) -> Part:
    """A log without counts is left as it is.

    A weighted log has the clicks of some features in one row and their non-clicks in another. Apart, each
    would pull a step of training far further than both do together.
    """
    if log.all.outcomes.logged.max() <= 1:
        return part
    codes = np.random.default_rng(0).integers(2**64, size=vocabulary.size, dtype=np.uint64)
    keys = np.concatenate([_keys(examples.encoded, codes) for examples in log.examples(vocabulary, part)])
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return Part(part.rows[firsts[order]], part.outcomes.summed(groups)[order])


def _keys(encoded: Encoded, codes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The sum of a random code for each feature, which tells rows apart whatever the order of their lists."""
    keys: NDArray[np.uint64] = codes[encoded.ids].sum(1)
    if encoded.tails is not None:
        running = np.append(np.uint64(0), codes[encoded.tails.ids].cumsum())
        keys += np.diff(running[encoded.tails.row_starts()])
    return keys
