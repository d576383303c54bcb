"""Every kind of model, the bounds that ranking relies on, and requests that are wrong."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import fwfm
from fwfm.bundle.manifest import Field
from fwfm.catalogue import ads, auction, shortlist
from fwfm.catalogue.catalogue import Catalogue
from fwfm.catalogue.preparing import prepare
from fwfm.catalogue.stored import CATALOGUE
from fwfm.model.model import Model
from fwfm_export import publish_catalogue
from fwfm_export.networks.baselines import FFM, LR, Poly2
from fwfm_export.networks.variants import FM

VALUES = [str(value) for value in range(30)]
PLAIN = {Field(name=name): VALUES for name in "abcd"}
SCALED = {Field(name="a", transform="scale"): [], Field(name="b"): VALUES}
SCALED |= {Field(name="c", transform="scale", fill="2"): [], Field(name="d"): VALUES}
KINDS = {
    "lr": (PLAIN, lambda n, m: LR(n, torch.randn(m))),
    "poly2": (PLAIN, lambda n, m: Poly2(n, torch.randn(m), torch.randn(997) / 2)),
    "ffm": (PLAIN, lambda n, m: FFM(n, torch.randn(m), torch.randn(m, n - 1, 2) / 2)),
    "fm": (PLAIN, lambda n, m: FM(n, torch.randn(m, 1), torch.randn(m))),
    "scaled": (SCALED, None),
}
FORMAT_1 = Path(__file__).parents[1] / "model/format-1/bundle"
ADS = pl.DataFrame({"id": ["a", "b", "c"], "advertiser": ["nike", "puma", None], "size": [1, 2, 2]})


def check_against_the_model(bundle, folder, columns, context):
    """The model's own graphs are held to the formula elsewhere."""
    count = len(next(iter(columns.values())))
    bids = np.random.default_rng(0).choice([0.5, 1.0], count)
    fwfm.publish(bundle, folder)
    publish_catalogue(folder, pl.DataFrame({"id": range(count), "bid": bids, **columns}), key="id", bid="bid")
    auctioneer = fwfm.load_catalogue(folder)
    scored = auctioneer.predict(ids=[*range(count), "gone"], context=context, top_k=25)
    expected = fwfm.load(bundle).predict(columns, context)
    assert scored["predictions"] == pytest.approx([*expected, None], abs=1e-6)
    ranked = auctioneer.rank(context, top_k=25)
    assert ranked["ids"] == [str(place) for place in scored["top"]]
    assert ranked["values"] == [scored["values"][place] for place in scored["top"]]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model(kind, write_model, tmp_path, monkeypatch):
    monkeypatch.setattr(ads, "GRAPH_PAIRS_PER_STEP", 16 * 70)
    random = np.random.default_rng(0)
    columns = {
        "c": [None, *random.integers(-2, 3, 499).tolist()],
        "d": random.integers(33, size=500).tolist(),
    }
    check_against_the_model(write_model(*KINDS[kind]), tmp_path, columns, {"a": 2})


def test_a_bundle_of_format_1(tmp_path):
    columns = {"advertiser": ["amber-shop", "birch-shop", "new"] * 20, "floor_price": np.linspace(0, 3, 60)}
    check_against_the_model(FORMAT_1, tmp_path, columns, {"site": "news.example", "hour": 20})


def open_ads(folder, required=()):
    catalogue = Catalogue(folder / CATALOGUE)
    bundle = folder / fwfm.status(folder)["live"]
    prepare(catalogue, Model(bundle), folder / "rows")
    return catalogue, ads.Ads(Model(bundle, required), folder / "rows")


@pytest.mark.parametrize("size", [1e-3, 1, 30, 1e6])
def test_no_estimate_is_further_off_than_it_says(write_model, tmp_path, size):
    random = np.random.default_rng(0)
    fwfm.publish(write_model(SCALED), tmp_path)
    columns = {"id": range(3000), "c": random.normal(size=3000), "d": random.integers(30, size=3000)}
    publish_catalogue(tmp_path, pl.DataFrame(columns), key="id")
    _, scored = open_ads(tmp_path)
    rows = np.arange(3000, dtype=np.int32)
    for value in VALUES[:8]:
        offer = scored.in_context({"a": size * random.normal(), "b": value})
        estimates = np.zeros(len(rows), np.float32)
        error = offer.add_estimates(rows, estimates)
        probabilities = offer.probabilities(rows)
        representable = probabilities > 1e-30
        assert (np.abs(estimates[representable] - np.log(probabilities[representable])) <= error).all()
        assert error < 0.2 * max(size, 1)


def test_contenders_are_those_within_twice_the_error_of_the_last_winner():
    rows = np.arange(6, dtype=np.int32)
    estimates = np.array([0.79, 0.81, 2, -np.inf, 1, 0.9], np.float32)
    count = shortlist.keep_contenders(
        rows, estimates, np.zeros(0, np.float32), 0.1, np.full(2, -np.inf, np.float32)
    )
    assert rows[:count].tolist() == [1, 2, 4, 5]


def test_equal_ads_win_in_their_order_and_long_work_pauses(folder, monkeypatch):
    monkeypatch.setattr(ads, "EXACT_NUMBERS_PER_STEP", 64 * 100)
    publish_catalogue(folder, pl.DataFrame({"id": range(2001), "advertiser": "nike"}), key="id")
    catalogue, scored = open_ads(folder)
    offers = [scored.in_context({"site": "cnn.com"})]
    assert auction.finish(auction.rank(catalogue, offers, 3, exclude=[1])).ids == ["0", "2", "3"]
    assert len(list(auction.rank(catalogue, offers, 3))) >= 20
    assert len(list(auction.score_ids(catalogue, offers, [*range(2001)]))) >= 20


def test_each_score_given_out_counts_as_a_candidate(folder):
    publish_catalogue(folder, ADS, key="id")
    catalogue, scored = open_ads(folder)
    counts = np.zeros((2, 4), np.int64)
    auction.finish(auction.score_ids(catalogue, [scored.in_context({"site": "new"}, counts)], [*"abbcx"]))
    assert counts.tolist() == [[4, 2, 0, 0], [0, 1, 4, 4]]
    counts[:] = 0
    auction.finish(auction.rank(catalogue, [scored.in_context({"tags": ["news"]}, counts)], 9, {"size": 2}))
    assert counts.tolist() == [[0, 1, 0, 0], [2, 1, 2, 0]]


def test_a_required_field_may_come_from_the_catalogue(folder):
    publish_catalogue(folder, ADS, key="id")
    _, scored = open_ads(folder, required=["site", "advertiser"])
    scored.in_context({"site": None})
    with pytest.raises(fwfm.InputError, match=r"^context\.site: this field is required"):
        scored.in_context({})


@pytest.mark.parametrize(
    ("request_", "location"),
    [
        ({"context": {"advertiser": None}}, ("context", "advertiser")),
        ({"context": {"sight": "a"}}, ("context", "sight")),
        ({"context": {"list_price": "cheap"}}, ("context", "list_price")),
        ({"where": {"sise": 1}}, ("where", "sise")),
        ({"where": {"size": [1, [2]]}}, ("where", "size", 1)),
        ({"exclude": ["a", {}]}, ("exclude", 1)),
        ({"exclude": "a"}, ("exclude",)),
        ({"top_k": 0}, ("top_k",)),
        ({"models": ["cvr"]}, ("models",)),
        ({"ids": ["a", ["b"]]}, ("ids", 1)),
        ({"ids": ["a"], "bids": [1, 2]}, ("bids",)),
        ({"ids": ["a", "b"], "bids": [1, -1]}, ("bids", 1)),
        ({"ids": ["a", "b"], "bids": [float("nan"), 1]}, ("bids", 0)),
    ],
)
def test_a_wrong_request_is_refused_at_its_fault(folder, request_, location):
    publish_catalogue(folder, ADS, key="id")
    auctioneer = fwfm.load_catalogue(folder)
    with pytest.raises(fwfm.InputError) as refusal:
        (auctioneer.predict if "ids" in request_ else auctioneer.rank)(**{"top_k": 1} | request_)
    assert refusal.value.location == location


def test_bids_rank_instances_too_and_nothing_may_be_asked(folder):
    publish_catalogue(folder, ADS, key="id")
    auctioneer = fwfm.load_catalogue(folder)
    reply = auctioneer.predict([{"advertiser": "nike"}] * 3, bids=[1, 2, 2], top_k=2)
    assert reply["top"] == [1, 2]
    assert reply["values"][1] == pytest.approx(2 * reply["predictions"][1])
    assert auctioneer.predict(ids=[], bids=[], top_k=1)["top"] == []
    assert auctioneer.predict(ids=[None, "x"], top_k=1)["top"] == []
    assert auctioneer.rank(top_k=1, where={"size": []})["ids"] == []
