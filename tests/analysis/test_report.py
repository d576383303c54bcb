import json
import math
from collections import Counter
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fwfm.bundle.manifest import Field
from fwfm.encoding.encoded import Encoded
from fwfm.errors import FwfmError
from fwfm.outcomes import Outcomes
from fwfm_export import evaluate, import_model, report, simulate, train
from fwfm_export.analysis.interactions import mutual_information
from fwfm_export.analysis.page import Axis
from fwfm_export.examples import Examples
from fwfm_export.simulation import PLANTED
from support.bundles import random_bundle
from support.commands import fwfm as command


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.maps, self.texts = Counter(), set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes |= {name for name, _ in attributes}
        self.maps += [value for name, value in attributes if name == "id"]

    def handle_data(self, text):
        self.texts.append(text)


def naive_information(first, second, labels):
    cells, classes, n = Counter(zip(first, second, strict=True)), Counter(labels), len(labels)
    joint = Counter(zip(first, second, labels, strict=True))
    return sum(c / n * math.log(c * n / (cells[i, j] * classes[y])) for (i, j, y), c in joint.items())


def write_log(path, bundle, count, label=None):
    rows, random = bundle.rows(count), np.random.default_rng(0)
    clicks = [int(random.random() < bundle.probability(row)) if label is None else label for row in rows]
    pl.DataFrame(rows).with_columns(click=pl.Series(clicks)).write_csv(path)
    return rows, clicks


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    for name, rows, seed in (("train", 150_000, 0), ("test", 150_000, 1), ("small", 3000, 2)):
        simulate(rows, folder / f"{name}.parquet", seed=seed)
    return folder


def test_the_planted_pairs_are_recovered(simulated, tmp_path):
    bundle, data = tmp_path / "bundle", simulated / "test.parquet"
    train(simulated / "train.parquet", bundle)
    numbers = json.loads(command("report", bundle, data, "--out", tmp_path / "page.html", "--json").stdout)

    def leading(key):
        return [frozenset(pair["fields"]) for pair in sorted(numbers["pairs"], key=lambda p: -p[key])[:4]]

    planted = list(map(frozenset, PLANTED))
    assert leading("strength") == leading("beyond_chance") == planted
    assert leading("mutual_information")[:3] == planted[:3]
    assert set(leading("r")) == set(planted)
    assert numbers["correlation"]["strength"] > 0.8
    assert numbers["metrics"] == evaluate(bundle, data).model_dump()
    page = Page(tmp_path / "page.html")
    assert page.maps == ["mutual_information", "beyond_chance", "strength", "r"]
    assert {"Calibration", "ROC", "Learning curve", "site × advertiser"} <= set(page.texts)


@pytest.mark.parametrize(
    ("options", "maps"),
    [
        ({"model": "lr"}, []),
        ({"model": "poly2"}, ["strength"]),
        ({"model": "fm"}, ["strength"]),
        ({"model": "ffm"}, ["strength"]),
        ({"linear": "ones"}, ["strength", "r"]),
        ({"groups": {"user": ["age", "gender"]}}, ["strength", "r"]),
    ],
)
def test_each_model_gets_the_maps_that_it_has(simulated, tmp_path, options, maps):
    train(simulated / "small.parquet", tmp_path / "bundle", epochs=1, **options)
    numbers = report(tmp_path / "bundle", simulated / "small.parquet", tmp_path / "page.html")
    assert Page(tmp_path / "page.html").maps[2:] == maps
    assert [name for name, value in numbers["correlation"].items() if value is not None] == maps


def test_figures_follow_their_formulas(bundle, tmp_path):
    rows, clicks = write_log(tmp_path / "log.csv", bundle, 1500)
    numbers = report(bundle.path, tmp_path / "log.csv")
    ids, offset = [], 0
    for (name, listed), field in zip(bundle.features.items(), numbers["fields"], strict=True):
        places = np.array([listed.index(v) + 1 if (v := row[name] or "") in listed else 0 for row in rows])
        assert (field["vocabulary_size"], field["null_share"]) == (len(listed) + 1, np.mean(places == 0))
        ids.append(offset + places)
        offset += len(listed) + 1
    for (i, j), pair in zip(combinations(range(len(ids)), 2), numbers["pairs"], strict=True):
        terms = bundle.r[i, j] * (bundle.v[ids[i]] * bundle.v[ids[j]]).sum(1)
        assert pair["strength"] == pytest.approx(np.abs(terms).mean(), rel=1e-5)
        assert pair["r"] == abs(bundle.r[i, j])
        assert pair["mutual_information"] == pytest.approx(naive_information(ids[i], ids[j], clicks))
    columns = [[pair[key] for pair in numbers["pairs"]] for key in ("mutual_information", "strength", "r")]
    assert list(numbers["correlation"].values()) == pytest.approx(np.corrcoef(columns)[0, 1:])

    false, true = zip(*(point.values() for point in numbers["roc"]), strict=True)
    assert (false[0], true[0], false[-1], true[-1]) == (0, 0, 1, 1)
    assert np.trapezoid(true, false) == pytest.approx(numbers["metrics"]["auc"], abs=1e-3)
    ranked = sorted(zip(map(bundle.probability, rows), clicks, strict=True))
    top = numbers["calibration"][-1]
    assert (top["predicted"], top["actual"]) == pytest.approx(np.mean(ranked[-top["rows"] :], axis=0))
    assert [each["rows"] for each in numbers["calibration"]] == pytest.approx([150] * 10, abs=5)


def test_sampled_non_clicks_weigh_more_in_calibration(bundle, tmp_path):
    write_log(tmp_path / "log.csv", bundle, 500)
    for each in report(bundle.path, tmp_path / "log.csv", sampled_at=0.25)["calibration"]:
        assert each["actual"] == each["clicks"] / (each["clicks"] + 4 * (each["rows"] - each["clicks"]))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3), st.integers(0, 1)), min_size=1))
def test_mutual_information_of_sparse_and_dense_tables(rows):
    table = np.array(rows, np.int32)
    sample = Examples(Encoded(np.int32([0, 1]), table[:, :2]), Outcomes.of(table[:, 2]))
    (information,), _ = mutual_information(sample, [Field(name="a"), Field(name="b")])
    assert information == pytest.approx(naive_information(*table.T), abs=1e-7)


@given(st.lists(st.integers(0, 10**6), min_size=1), st.sampled_from([1e-12, 1e-6, 1]))
def test_axes_cover_their_values_with_few_ticks(values, unit):
    axis = Axis.covering("", [value * unit for value in values])
    assert 2 <= len(axis.ticks) <= 8
    assert all(-1e-6 <= axis.share(value * unit) <= 1 + 1e-6 for value in values)


def test_a_long_log_is_sampled_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr("fwfm_export.analysis.report.MOST_SAMPLED", 4000)
    bundle = random_bundle(tmp_path / "bundle", features={"early": ["x"], "late": ["x"]})
    for part in range(10):
        columns = {"early": "x" if part < 2 else "new", "late": "x" if part >= 7 else "new"}
        pl.DataFrame({**columns, "click": np.arange(5000) % 2}).write_csv(tmp_path / f"part-{part}.csv")
    numbers = report(bundle.path, tmp_path / "part-*.csv")
    assert (numbers["metrics"]["rows"], numbers["sample_rows"]) == (50_000, 4000)
    assert [field["null_share"] for field in numbers["fields"]] == pytest.approx([0.8, 0.7], abs=0.02)


def test_names_stay_text_and_the_page_loads_nothing(tmp_path):
    names = ["<script>alert(1)</script>", '"><img src=x>', "</title></svg><a href='x'>", "{{ 7 * 7 }} & é"]
    bundle = random_bundle(tmp_path / "bundle", features={name: ["a"] for name in names})
    write_log(tmp_path / "log.csv", bundle, 100)
    report(bundle.path, tmp_path / "log.csv", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert set(names) <= set(page.texts)
    assert not {"script", "img", "a", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes


@pytest.mark.parametrize(("fields", "rows", "label"), [(1, 50, None), (2, 1, 1), (3, 50, 0), (70, 20, None)])
def test_odd_shapes_still_give_a_page_and_strict_json(tmp_path, fields, rows, label):
    bundle = random_bundle(tmp_path / "bundle", features={f"f{i}": ["a"] for i in range(fields)})
    write_log(tmp_path / "log.csv", bundle, rows, label)
    numbers = json.loads(
        json.dumps(report(bundle.path, tmp_path / "log.csv", tmp_path / "p"), allow_nan=False)
    )
    assert len(numbers["pairs"]) == math.comb(fields, 2)
    assert "Calibration" in Page(tmp_path / "p").texts
    assert Page(tmp_path / "p").tags["path"] < 4 * math.comb(60, 2) + 100


def test_a_number_that_scales_its_embedding_is_bucketed(tmp_path):
    run = Path(__file__).parents[1] / "importers/runs/fuxictr-2.3.9"
    import_model(run, tmp_path / "bundle", experiment="FwFM_LW")
    rows = pl.read_csv(run / "predictions/FwFM_LW.csv", infer_schema=False)[0].drop("price", "label")
    prices = pl.DataFrame({"price": np.arange(1000) / 1000, "label": np.arange(1000) >= 500})
    rows.join(prices, how="cross").write_csv(tmp_path / "log.csv")
    numbers = report(tmp_path / "bundle", tmp_path / "log.csv")
    for pair in numbers["pairs"]:
        assert pair["mutual_information"] == pytest.approx(
            math.log(2) * ("price" in pair["fields"]), abs=1e-7
        )
    assert next(field for field in numbers["fields"] if field["name"] == "price")["null_share"] == 0


def test_mistakes_are_refused_and_nothing_is_lost(bundle, tmp_path):
    log = tmp_path / "log.csv"
    write_log(log, bundle, 10)
    for out in (log, bundle.path / "manifest.json"):
        before = out.read_bytes()
        with pytest.raises(FwfmError, match="another name"):
            report(bundle.path, log, out)
        assert out.read_bytes() == before
    log.write_text(log.read_text(encoding="utf-8").splitlines()[0])
    with pytest.raises(FwfmError, match="no rows"):
        report(bundle.path, log, tmp_path / "page.html")
    assert "--out" in command("report", bundle.path, log, check=False).stderr
    assert not (tmp_path / "page.html").exists()
