"""The demo's catalogue: generated ads for the world of `fwfm simulate`. `make demo-bundle` runs this."""

import sys

import numpy as np
import polars as pl

from fwfm_export.simulation import VALUES

ADS = 1000
FIELDS = ("advertiser", "product", "ad_format")
MOST_COUNTRIES = 3  # that an ad is limited to; one with none may be shown anywhere


def demo_ads() -> pl.DataFrame:
    random = np.random.default_rng(0)
    countries = pl.Series(VALUES["country"]).to_numpy()
    columns = {"id": pl.Series([f"a{ad}" for ad in range(1, ADS + 1)])}
    for name in FIELDS:
        columns[name] = pl.Series(VALUES[name]).gather(random.integers(len(VALUES[name]), size=ADS))
    counts = random.integers(MOST_COUNTRIES + 1, size=ADS)
    columns["countries"] = pl.Series(["|".join(random.permutation(countries)[:count]) for count in counts])
    columns["bid"] = pl.Series(random.lognormal(0, 0.4, ADS).round(2))
    return pl.DataFrame(columns)


if __name__ == "__main__":
    demo_ads().write_csv(sys.argv[1])
