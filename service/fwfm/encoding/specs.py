"""What the kernels know of each field, as one record that they read in place."""

from typing import Any, get_args

import numpy as np

from fwfm.bundle.manifest import Transform

TEXT, INTEGER, EXACT, NUMBER, LOG_SQUARED, BUCKETS, SCALE = range(len(get_args(Transform)))

Spec = Any  # one record of SPEC
Specs = Any  # an array of them, in the model's order

# An array is given as its address and, after it, its length.
SPEC = np.dtype(
    [
        # The field's value rule, from `Rules`.
        ("transform", np.int64),
        ("is_list", np.int64),
        ("is_plain_text", np.int64),  # TEXT, no list, and without null tokens
        ("unicode_spaces", np.int64),
        ("null_keys", np.int64),  # the fingerprints of the null tokens
        ("null_numbers", np.int64),  # and their values, or NaN
        ("null_token_count", np.int64),
        ("edges", np.int64),
        ("edge_count", np.int64),
        ("separator", np.int64),
        ("separator_length", np.int64),
        ("unit", np.int64),
        ("unit_length", np.int64),
        ("decimal_mark", np.int64),  # 0 where numbers must be plain
        # Its features, from `Vocabulary`.
        ("slots", np.int64),
        ("slot_count", np.int64),
        ("null_id", np.int64),
        ("missing_id", np.int64),
        ("missing_scale", np.float64),
        ("required", np.int64),
        ("weights", np.int64),  # the table whose rows are prefetched
        ("row_bytes", np.int64),
    ],
    align=True,
)
