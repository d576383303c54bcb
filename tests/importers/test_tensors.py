import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

import fwfm
from fwfm.errors import FwfmError
from fwfm_export import export_tensors

MANUAL = Path(__file__).parents[2] / "docs" / "importing.md"
VOCABULARY = {"site": ["a", "b"], "ad": np.array([7])}


def test_the_manuals_module_scores_the_same_as_its_bundle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    example = {}
    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)[1], example)
    values = {name: ["unseen", *listed] for name, listed in example["vocabulary"].items()}
    ids = list(product(*(range(len(each)) for each in values.values())))
    rows = [{name: values[name][at] for name, at in zip(values, row, strict=True)} for row in ids]
    expected = example["module"](torch.tensor(ids)).detach().numpy().ravel()
    assert fwfm.load("bundle").predict(rows) == pytest.approx(expected, abs=1e-6)


def test_a_scalar_per_feature_may_come_from_embeddings_of_width_one(tmp_path):
    export_tensors(
        tmp_path / "bundle",
        VOCABULARY,
        embeddings=torch.ones(5, 2, dtype=torch.bfloat16),
        pair_weights=torch.tensor([[0.25]]),
        linear_lw=[torch.tensor([[0.0], [1], [2]]), torch.tensor([[0.0], [-4]])],
        bias=1,
    )
    (probability,) = fwfm.load(tmp_path / "bundle").predict([{"site": "b", "ad": 7}])
    assert probability == pytest.approx(1 / (1 + np.exp(-(1 + 2 - 4 + 0.25 * 2))))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [((2, 3), r"field 'site' has shape \(2, 4\), but must have \(3, 4\)"), ((5,), "1 tables")],
)
def test_tables_must_fit_their_own_fields(tmp_path, sizes, message):
    others = {"pair_weights": torch.ones(1, 1), "linear_filv": torch.ones(1, 8), "bias": 0}
    with pytest.raises(FwfmError, match=message):
        export_tensors(
            tmp_path / "bundle", VOCABULARY, embeddings=[torch.ones(n, 4) for n in sizes], **others
        )
