"""Random catalogues for a `RandomBundle`, random auctions among them, and brute force to hold replies to."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

from fwfm_export import publish_catalogue

SIZES = ["300x250", "728x90", "160x600", None]
COUNTRIES = ["US", "DE", "FR", "JP"]


@dataclass
class RandomCatalogue:
    """Each ad has the key `id`, the `fields`, the columns `size` and `countries` (a list), and a `bid`."""

    ads: list
    fields: list
    has_bids: bool

    def publish(self, folder):
        columns = {name: [ad[name] for ad in self.ads] for name in self.ads[0]}
        return publish_catalogue(
            folder, pl.DataFrame(columns), key="id", bid="bid" if self.has_bids else None
        )

    def probability(self, bundle, context, ad):
        row = context | {name: ad[name] for name in self.fields}
        return bundle.probability({name: value for name, value in row.items() if name in bundle.features})

    def requests(self, bundle, count, seed=0):
        """Pairs of bodies, for /predict and /rank. Each context has a random part of the other fields."""
        random = np.random.default_rng(seed)
        keys = [*(ad["id"] for ad in self.ads), "gone"]

        def some(values, most):
            return [values[place] for place in random.integers(len(values), size=random.integers(most + 1))]

        for _ in range(count):
            names = [name for name in bundle.features if name not in self.fields and random.random() < 0.8]
            (context,) = bundle.rows(1, random.integers(2**32), names)
            top_k = int(random.choice([1, 3, 10, len(keys) + 1]))
            predict = {"context": context, "ids": [*some(keys, 20), *some(["gone"], 1)], "top_k": top_k}
            if random.random() < 0.5:
                predict["bids"] = random.integers(4, size=len(predict["ids"])).tolist()
            where = {"size": some([*SIZES, "1x1"], 4), "countries": some([*COUNTRIES, None], 3)}
            where = {name: values for name, values in where.items() if random.random() < 0.4}
            yield predict, {"context": context, "top_k": top_k, "where": where, "exclude": some(keys, 30)}

    def check_predict(self, request, reply, *bundles):
        """Assert that `reply` is right for the product of `bundles`."""
        by_key = {ad["id"]: ad for ad in self.ads}
        ads = [by_key.get(key) for key in request["ids"]]
        assert reply["unknown_ids"] == [key for key in request["ids"] if key not in by_key]
        bids = request.get("bids", [ad and ad["bid"] for ad in ads] if self.has_bids else None)
        worth = self._check_scores(request["context"], ads, bids, reply, bundles)
        known = [place for place, ad in enumerate(ads) if ad]
        assert reply["top"] == sorted(known, key=lambda place: -worth[place])[: request["top_k"]]

    def check_rank(self, request, reply, *bundles):
        """Likewise. Ads within rounding of each other may change places, unless they are equal."""
        context = request["context"]
        passing = {ad["id"]: ad for ad in self.ads if _passes(ad, request)}
        winners = [passing[key] for key in reply["ids"]]
        assert len(set(reply["ids"])) == len(winners) == min(request["top_k"], len(passing))
        bids = [ad["bid"] for ad in winners] if self.has_bids else None
        given = self._check_scores(context, winners, bids, reply, bundles)
        assert given == sorted(given, reverse=True)

        worth = {
            key: (ad["bid"] if self.has_bids else 1) * self._product(bundles, context, ad)
            for key, ad in passing.items()
        }
        best = sorted(worth, key=lambda key: -worth[key])
        assert [worth[key] for key in reply["ids"]] == pytest.approx(
            [worth[key] for key in best[: len(winners)]], rel=1e-5
        )
        for value in {worth[key] for key in reply["ids"]}:
            equal_winners = [key for key in reply["ids"] if worth[key] == value]
            assert equal_winners == [key for key in best if worth[key] == value][: len(equal_winners)]

    def _product(self, bundles, context, ad):
        return math.prod(self.probability(bundle, context, ad) for bundle in bundles)

    def _check_scores(self, context, ads, bids, reply, bundles):
        """Gives what decides the order."""
        expected = [ad and self._product(bundles, context, ad) for ad in ads]
        assert reply["predictions"] == pytest.approx(expected, abs=1e-6)
        for bundle, own in zip(bundles, reply.get("by_model", {}).values(), strict=False):
            expected = [ad and self.probability(bundle, context, ad) for ad in ads]
            assert own["predictions"] == pytest.approx(expected, abs=1e-6)
        if bids is None:
            assert "values" not in reply
            return reply["predictions"]
        pairs = zip(bids, reply["predictions"], strict=True)
        assert reply["values"] == [None if p is None else pytest.approx(bid * p) for bid, p in pairs]
        return reply["values"]


def _passes(ad, request):
    for name, wanted in request.get("where", {}).items():
        members = (ad[name] or [None]) if name == "countries" else [ad[name]]
        if not set(members) & set(wanted):
            return False
    return ad["id"] not in request.get("exclude", ())


def random_catalogue(bundle, count, fields=("ad", "advertiser"), seed=0, has_bids=True):
    """Many ads are copies of others, so that there are ties. Some bids are 0."""
    random = np.random.default_rng(seed)
    originals = bundle.rows(max(count // 2, 1), seed, fields)
    ads = [
        {
            "id": f"a{place}",
            **originals[random.integers(len(originals))],
            "size": SIZES[random.integers(len(SIZES))],
            "countries": random.choice(COUNTRIES, random.integers(3)).tolist(),
            "bid": float(random.choice([0, 0.5, 1, 1, 1, 2.25])),
        }
        for place in range(count)
    ]
    return RandomCatalogue(ads, list(fields), has_bids)
