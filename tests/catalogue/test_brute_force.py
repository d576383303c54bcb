"""`ids` and ranking against brute force on the paper's formula, in float64."""

import pytest

import fwfm
from fwfm.catalogue import ads
from support.bundles import FEATURES, list_bundle, random_bundle
from support.catalogues import random_catalogue


def check_auctions(folder, catalogue, *bundles, count=12):
    fwfm.publish(bundles[0].path, folder)
    catalogue.publish(folder)
    others = {f"other{place}": bundle.path for place, bundle in enumerate(bundles[1:])}
    auctioneer = fwfm.load_catalogue(folder, models=others)
    models = ["fwfm", *others] if others else None
    for predict, rank in catalogue.requests(bundles[0], count):
        catalogue.check_predict(predict, auctioneer.predict(**predict, models=models), *bundles)
        catalogue.check_rank(rank, auctioneer.rank(**rank, models=models), *bundles)


@pytest.mark.parametrize("linear", ["lw", "felv", "filv"])
def test_lists_in_the_context_and_in_the_ads(tmp_path, linear):
    bundle = list_bundle(tmp_path / "bundle", linear=linear, linear_only=["gender"], sampling_rate=0.5)
    catalogue = random_catalogue(bundle, 60, ["ad", "advertiser", "tags"], has_bids=linear != "lw")
    check_auctions(tmp_path / "folder", catalogue, bundle)


@pytest.mark.parametrize("fields", [[], ["ad"], list(FEATURES)])
def test_any_fields_may_belong_to_the_ads(tmp_path, fields):
    bundle = random_bundle(tmp_path / "bundle", linear="felv", dim=len(fields) + 1)
    check_auctions(tmp_path / "folder", random_catalogue(bundle, 70, fields), bundle)


def test_two_models_with_other_fields_ranked_in_many_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(ads, "EXACT_NUMBERS_PER_STEP", 64 * 5)
    clicks = random_bundle(tmp_path / "clicks", dim=20)
    fewer = {name: FEATURES[name][::-1] for name in ("advertiser", "site", "mobile")}
    conversions = random_bundle(tmp_path / "conversions", seed=1, features=fewer, bias=1.0)
    catalogue = random_catalogue(clicks, 200, ["ad", "advertiser", "gender"])
    check_auctions(tmp_path / "folder", catalogue, clicks, conversions)


def test_ads_that_are_closer_in_value_than_the_estimates_can_tell(tmp_path):
    bundle = random_bundle(tmp_path / "bundle")
    catalogue = random_catalogue(bundle, 300, ["ad", "advertiser", "gender"])
    context = {"site": "cnn.com"}
    for place, ad in enumerate(catalogue.ads):
        ad["bid"] = (1 + 1e-5 * place) / catalogue.probability(bundle, context, ad)
    fwfm.publish(bundle.path, tmp_path / "folder")
    catalogue.publish(tmp_path / "folder")
    ranked = fwfm.load_catalogue(tmp_path / "folder").rank(context, top_k=10)
    assert ranked["ids"] == [ad["id"] for ad in catalogue.ads[:-11:-1]]
