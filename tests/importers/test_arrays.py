import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fwfm
from fwfm.errors import FwfmError
from fwfm_export import import_model
from fwfm_export.importers.arrays import read_vocabulary
from support.bundles import FEATURES, RandomBundle
from support.commands import fwfm as command


def reference(features=FEATURES, linear="filv", dim=3, seed=0):
    """Random weights with the naive formula for them."""
    random, n, m = (
        np.random.default_rng(seed),
        len(features),
        sum(len(each) + 1 for each in features.values()),
    )
    shapes = (m, dim), (n, n), {"lw": m, "felv": (m, dim), "filv": (n, dim)}[linear]
    return RandomBundle(None, "", features, linear, *(random.normal(0, 0.5, shape) for shape in shapes), -2.0)


def save(folder, source, vocabulary=None, **changes):
    weights = {"embeddings": source.v, "pair_weights": source.r, "bias": source.bias}
    weights |= {f"linear_{source.linear}": source.w, **changes}
    np.savez(folder / "weights.npz", **{name: each for name, each in weights.items() if each is not None})
    (folder / "vocabulary.json").write_text(json.dumps(source.features if vocabulary is None else vocabulary))
    return folder


def save_predictions(path, source, change=lambda row, probability: probability):
    lines = [",".join([*source.features, "p"])]
    for number, row in enumerate(source.rows(50)):
        lines.append(
            ",".join([*(v or "" for v in row.values()), f"{change(number, source.probability(row))}"])
        )
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


@settings(max_examples=20)
@given(
    sizes=st.lists(st.integers(0, 4), min_size=1, max_size=5),
    linear=st.sampled_from(["lw", "felv", "filv"]),
    dim=st.integers(1, 5),
    flat=st.booleans(),
)
def test_scores_follow_the_formula(tmp_path_factory, sizes, linear, dim, flat):
    features = {f"f{field}": ["a", "", "17", "b"][:size] for field, size in enumerate(sizes)}
    source, folder = reference(features, linear, dim), tmp_path_factory.mktemp("arrays")
    save(folder, source, pair_weights=source.r[np.triu_indices(len(sizes), 1)] if flat else source.r)
    import_model(folder, folder / "bundle")
    rows = source.rows(30)
    expected = [source.probability(row) for row in rows]
    assert fwfm.load(folder / "bundle").predict(rows) == pytest.approx(expected, abs=1e-6)


def test_values_follow_the_value_rule_and_numbers_their_buckets(tmp_path):
    source = reference({"ad": ["17", "true", ""], "price": ["low", "middle", "high", ""]})
    save(tmp_path, source, {"ad": [17.0, "TRUE", None], "price": {"edges": [1, 10]}})
    import_model(tmp_path, tmp_path / "bundle")
    sent = {"ad": ["17", True, None, 5, 17], "price": [0.99, 1, "9.5", 10, None]}
    meant = zip(["17", "true", "", "5", "17"], ["low", "middle", "middle", "high", ""], strict=True)
    expected = [source.probability({"ad": ad, "price": price}) for ad, price in meant]
    assert fwfm.load(tmp_path / "bundle").predict(sent) == pytest.approx(expected, abs=1e-6)


def test_the_command_checks_before_it_corrects_for_sampling(tmp_path):
    source = reference()
    check = save_predictions(tmp_path / "check.csv", source, lambda _, probability: round(probability, 6))
    command(
        "import", save(tmp_path, source), "--out", tmp_path / "bundle", "--sampled-at", 0.1, "--check", check
    )
    source.bias += math.log(0.1)
    rows = source.rows(20, seed=1)
    expected = [source.probability(row) for row in rows]
    assert fwfm.load(tmp_path / "bundle").predict(rows) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row, p: p + 1e-4 * (row == 7), "line 9: the source predicted .*1 of 50"),
        (lambda row, p: "nan" if row == 3 else p, "line 5: .* must be a probability"),
        (lambda row, p: "" if row == 3 else p, "line 5: .* must be a probability"),
    ],
)
def test_a_failed_check_leaves_nothing(tmp_path, change, message):
    check = save_predictions(tmp_path / "check.csv", reference(), change)
    with pytest.raises(FwfmError, match=message):
        import_model(save(tmp_path, reference()), tmp_path / "out" / "bundle", check=check)
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("site,gender,ad,advertiser,mobile,p\n", "no rows"),
        ("site,gender,ad,advertiser,mobile\na,b,c,d,1\n", "is the field 'mobile'"),
        ("site,gender,ad,advertiser,p\na,b,c,d,0.1\n", "no column 'mobile'"),
    ],
)
def test_a_check_that_could_not_fail_is_refused(tmp_path, text, message):
    (tmp_path / "check.csv").write_text(text)
    with pytest.raises(FwfmError, match=message):
        import_model(save(tmp_path, reference()), tmp_path / "bundle", check=tmp_path / "check.csv")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"embeddings": reference().v[1:]}, r"embeddings has shape \(59, 3\).* \(60, K\)"),
        ({"embeddings": np.where(np.eye(60, 3), np.nan, 0)}, "embeddings holds a weight that is not finite"),
        ({"embeddings": np.array([{"a": 1}])}, "embeddings in .* not a whole array of numbers"),
        ({"pair_weights": np.ones(9)}, "pair_weights has shape"),
        ({"pair_weights": np.tril(reference().r)}, "pair_weights is filled only below"),
        ({"linear_filv": reference().w.T}, r"linear_filv has shape \(3, 5\), but must have \(5, 3\)"),
        ({"linear_filv": np.full((5, 3), 1e300)}, "linear_filv holds a weight"),
        ({"linear_filv": None}, "no linear term"),
        ({"linear_lw": np.zeros(60)}, "linear_lw and linear_filv"),
        ({"bias": None}, "bias is missing"),
        ({"bias": np.inf}, "bias holds"),
        ({"bias": "1"}, "bias must hold real numbers"),
        ({"bias": np.zeros(2)}, "bias has shape"),
        ({"deep_layer": np.zeros(2)}, "'deep_layer' is not known"),
        ({"vocabulary": FEATURES | {"gender": [17, "17.0"]}}, "field 'gender' are one feature"),
        ({"vocabulary": FEATURES | {"gender": ["m", ["f"]]}}, "field 'gender' .* index 1"),
        ({"vocabulary": FEATURES | {"gender": "mf"}}, "field 'gender' .* must be a list"),
        ({"vocabulary": FEATURES | {"gender": {"m": 1, "f": 2}}}, "field 'gender' .* must be a list"),
        ({"vocabulary": FEATURES | {"gender": {"edges": [2, 1]}}}, "edges of field 'gender'"),
        ({"vocabulary": {}}, "1 to 1000 fields"),
        ({"vocabulary": []}, "one JSON object"),
    ],
)
def test_faulty_arrays_are_refused_by_name(tmp_path, changes, message):
    with pytest.raises(FwfmError, match=message):
        import_model(save(tmp_path, reference(), **changes), tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("weights.npz", lambda data: data[:-100], "weights.npz is cut short"),
        ("weights.npz", lambda data: data[:500] + bytes(8) + data[508:], "embeddings in .*weights.npz"),
        ("vocabulary.json", lambda data: data[:-5], "vocabulary.json is not valid JSON"),
        ("vocabulary.json", lambda data: data.replace(b'"gender"', b'"site"'), "lists 'site' twice"),
    ],
)
def test_damaged_files_are_named(tmp_path, name, damage, message):
    path = save(tmp_path, reference()) / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FwfmError, match=message):
        import_model(tmp_path, tmp_path / "bundle")


def test_mistaken_arguments_are_refused(tmp_path):
    with pytest.raises(FwfmError, match="neither plain arrays"):
        import_model(tmp_path, tmp_path / "bundle")
    save(tmp_path, reference())
    with pytest.raises(FwfmError, match="not a folder"):
        import_model(tmp_path / "weights.npz", tmp_path / "bundle")
    with pytest.raises(FwfmError, match="never overwritten"):
        import_model(tmp_path, tmp_path)
    with pytest.raises(FwfmError, match="share above 0"):
        import_model(tmp_path, tmp_path / "bundle", sampled_at=10)
    (tmp_path / "weights.npz").unlink()
    with pytest.raises(FwfmError, match=r"has no weights\.npz"):
        import_model(tmp_path, tmp_path / "bundle")


@pytest.mark.parametrize("linear", ["lw", "felv", "filv"])
def test_a_list_field_is_imported_and_checked(tmp_path, linear):
    source = reference({"site": ["a", "b"], "segments": ["g1", "g2", ""]}, linear)
    source.lists = ("segments",)
    save(tmp_path, source, {"site": ["a", "b"], "segments": {"list": ["g1", "g2", ""]}})
    rows = [{"site": "a", "segments": joined} for joined in ("g1|g2|g2", "g2|new", "")]
    expected = [source.probability(row) for row in rows]
    lines = [f"a,{row['segments']},{score}" for row, score in zip(rows, expected, strict=True)]
    (tmp_path / "check.csv").write_text("\n".join(["site,segments,p", *lines]))
    import_model(tmp_path, tmp_path / "out", check=tmp_path / "check.csv")
    scores = fwfm.load(tmp_path / "out").predict(
        {"segments": [["g2", "g1", "g2"], ["x", "g2"], []]}, {"site": "a"}
    )
    np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-6)


def test_a_separator_never_splits_a_listed_value():
    def separator(entry):
        (field,), _ = read_vocabulary([("tags", entry)])
        return field.separator

    assert separator({"list": ["a|b"]}) is None
    assert separator({"list": ["a|b"], "separator": ","}) == ","
    for entry in ({"list": ["a,b"], "separator": ","}, {"list": ["a"], "separator": ""}, {"list": "ab"}):
        with pytest.raises(FwfmError, match="'tags'"):
            separator(entry)
