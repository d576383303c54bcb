"""`fwfm catalogue`: what it reads, what it refuses, and what it leaves in the folder."""

import datetime
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fwfm
import fwfm_export.catalogue
from fwfm.bundle.manifest import Field
from fwfm.catalogue import packed_arrays
from fwfm.catalogue.stored import CATALOGUE
from fwfm.cli import main
from fwfm.folder import store
from fwfm.folder.state import list_versions
from fwfm_export import publish_catalogue

ADS = [
    {"advertiser": "nike", "list_price": 0.5, "tags": ["sport", "news"]},
    {"advertiser": None, "list_price": 1234.5, "tags": []},
    {"advertiser": "17", "list_price": None, "tags": ["film"]},
]
KEYS = ["a1", "99", "é"]
BIDS = [1.5, 0.0, 2.0]
CSV = "id,advertiser,list_price,tags,bid\na1,nike,0.5,sport|news,1.5\n99,,1234.5,,0\né,17,,film,2\n"
FRAME = pl.DataFrame(ADS).with_columns(id=pl.Series(KEYS), bid=pl.Series(BIDS))
CONTEXT = {"site": "nba.com"}


def publish_text(folder, text, *options, name="ads.csv"):
    (folder.parent / name).write_text(text)
    main(["catalogue", str(folder), str(folder.parent / name), "--key", "id", "--bid", "bid", *options])


def assert_holds_the_ads(folder, shop_model):
    auctioneer = fwfm.load_catalogue(folder)
    reply = auctioneer.predict(ids=[" a1", 99.0, "é"], context=CONTEXT)
    expected = fwfm.load(shop_model).predict(ADS, CONTEXT)
    assert reply["predictions"] == pytest.approx(expected, abs=1e-6)
    assert reply["values"] == pytest.approx(expected * BIDS, abs=1e-6)
    for where, keys in (
        ({"tags": "news"}, ["a1"]),
        ({"advertiser": None}, ["99"]),
        ({"list_price": "0.50"}, ["a1"]),
    ):
        assert auctioneer.rank(top_k=3, where=where)["ids"] == keys


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CSV, []),
        (CSV.replace("id,advertiser,list_price", "ID,Advertiser,List Price"), []),
        (CSV.replace("99,", "99.0,NA"), []),
        (CSV.replace(",,", r",\N,"), ["--null-token", r"\N"]),
        (CSV.replace("sport|news", "sport+news"), ["--list", "tags=+"]),
        (CSV.replace("sport|news", "\"['sport', 'news']\"").replace("film", "['film']"), []),
        (
            CSV.replace(",", ";").replace("1234.5", "1.234,5").replace("0.5", "0,5").replace("1.5", "1,50 €"),
            [],
        ),
        (CSV.partition("\n")[2], ["--columns", CSV.partition("\n")[0]]),
        (FRAME.write_ndjson(), []),
    ],
)
def test_text_as_people_save_it(folder, shop_model, text, options):
    publish_text(folder, text, *options)
    assert_holds_the_ads(folder, shop_model)


@pytest.mark.parametrize("frame", [FRAME, pd.DataFrame(FRAME.to_dicts())], ids=["polars", "pandas"])
def test_data_frames(folder, shop_model, frame):
    publish_catalogue(folder, frame, key="id", bid="bid")
    assert_holds_the_ads(folder, shop_model)
    with pytest.raises(
        fwfm.FwfmError, match=r"^the data frame, row 2, column 'advertiser': the key is missing"
    ):
        publish_catalogue(folder, frame, key="advertiser")


def test_files_of_different_types(folder, shop_model, tmp_path):
    (tmp_path / "one.csv").write_text(CSV.replace("99,,1234.5,,0\n", ""))
    FRAME[1].cast({"id": pl.Int64, "list_price": pl.Float32}).write_parquet(tmp_path / "two.parquet")
    publish_catalogue(folder, [tmp_path / "one.csv", tmp_path / "two.parquet"], key="id", bid="bid")
    assert_holds_the_ads(folder, shop_model)


def test_columns_that_no_model_reads_are_kept_for_filters(folder):
    columns = {
        "joined": ["US|DE", "DE", "DE|FR"],
        "printed": ['["US", "DE"]', '["DE"]', "[]"],
        "title": ["Shoes | Nike", "Loans", "Cars"],
        "budget": [1e17, float("inf"), float("nan")],
        "share": pl.Series([0.1, 0.2, 0.3], dtype=pl.Float32),
        "day": [datetime.date(2026, 1, day) for day in (1, 2, 3)],
        "live": [True, False, None],
        "history": [[[1]], [[2]], []],
    }
    publish_catalogue(folder, FRAME.hstack(pl.DataFrame(columns)), key="id")
    auctioneer = fwfm.load_catalogue(folder)
    first = {"joined": "US", "printed": "US", "title": "Shoes | Nike", "share": 0.1, "day": "2026-01-01"}
    for name, value in (first | {"live": "TRUE", "id": "a1", "bid": 1.5}).items():
        assert auctioneer.rank(top_k=3, where={name: value})["ids"] == ["a1"], name
    assert auctioneer.rank(top_k=3, where={"budget": None, "printed": None})["ids"] == ["é"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("é,", " ,", "line 4, column 'id': the key is missing"),
        ("é,", "99.0,", r"line 4, column 'id': '99.0' is also the key at .*ads.csv, line 3"),
        ("film,2", "film,", "line 4, column 'bid': every ad needs a bid"),
        ("film,2", "film,-1", "line 4, column 'bid': every ad needs a bid"),
        ("film,2", "film,inf", "line 4, column 'bid'"),
        ("film,2", "film,high", "line 4, column 'bid': 'high' is no number"),
        ("17,", "17,cheap", "line 4, column 'list_price': 'cheap' is no number"),
        ("film", "|".join("x" * 1001), "line 4, column 'tags': a list may have at most"),
        ("id,", "key,", "has no column 'id'"),
        (CSV.partition("\n")[2], "", "has no ads"),
    ],
    ids=lambda text: text[:20],
)
def test_a_refusal_names_the_place_and_changes_nothing(folder, shop_model, old, new, message):
    publish_text(folder, CSV)
    before = sorted(folder.iterdir()), (folder / CATALOGUE).read_bytes()
    with pytest.raises(SystemExit, match=message):
        publish_text(folder, CSV.replace(old, new))
    assert (sorted(folder.iterdir()), (folder / CATALOGUE).read_bytes()) == before


def test_the_limit_on_ads(folder, monkeypatch):
    monkeypatch.setattr(fwfm_export.catalogue, "MAX_ADS", 2)
    with pytest.raises(SystemExit, match="more ads than the 2"):
        publish_text(folder, CSV)


def test_a_bundle_is_no_model_folder(shop_model):
    with pytest.raises(fwfm.FwfmError, match="fwfm publish"):
        publish_catalogue(shop_model, FRAME, key="id")


def test_it_is_no_version_and_takes_no_lock(folder):
    versions = list_versions(folder)
    with store.locked(folder):
        publish_text(folder, CSV)
    assert list_versions(folder) == versions


def test_a_failed_write_leaves_the_last_catalogue(folder, shop_model, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    publish_text(folder, CSV)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="No space"):
        patch.setattr(packed_arrays.ArrayWriter, "finish", fail)
        publish_text(folder, CSV.replace("nike", "adidas"))
    assert_holds_the_ads(folder, shop_model)
    assert not list(folder.glob(f"{store.STAGING}*"))


def test_any_damage_is_found(folder):
    publish_text(folder, CSV)
    whole = (folder / CATALOGUE).read_bytes()
    places = np.linspace(0, len(whole) - 1, 7).astype(int)
    flipped = [whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in places]
    for damaged in (*flipped, *(whole[:place] for place in places), whole + b"\n"):
        (folder / CATALOGUE).write_bytes(damaged)
        with pytest.raises(fwfm.CatalogueError, match=r"damaged.*fwfm catalogue"):
            fwfm.load_catalogue(folder)
        assert "damaged" in fwfm.status(folder)["catalogue"]["error"]


def test_a_later_format_is_refused(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(packed_arrays, "FORMAT", 2)
        publish_text(folder, CSV)
    with pytest.raises(fwfm.CatalogueError, match="newer release"):
        fwfm.load_catalogue(folder)


def test_status_shows_size_age_and_shares(folder, capsys):
    assert fwfm.status(folder)["catalogue"] is None
    publish_text(folder, CSV + "b,puma,1,film|sport,1\n")
    capsys.readouterr()
    main(["status", str(folder), "--json"])
    found = json.loads(capsys.readouterr().out)["catalogue"]
    assert found["ads"] == 4
    assert 0 <= found["age_seconds"] < 60
    assert found["null_ratio"] == {"advertiser": 0.25, "list_price": 0, "tags": 0.25}
    assert found["missing_ratio"] == {"advertiser": 0.25, "list_price": 0.25, "tags": 0.25}
    main(["status", str(folder)])
    assert "4 ads by 'id'" in capsys.readouterr().out


def test_a_later_version_reads_the_raw_values_by_its_own_rules(folder, write_model):
    publish_text(folder, CSV)
    fields = {
        Field(name="Advertiser", transform="integer"): ["17"],
        Field(name="list_price", transform="buckets", edges=(0.1, 5.0)): ["1", "2"],
        Field(name="tags"): ["sport|news"],
        Field(name="bid", transform="scale"): [],
    }
    later = write_model(fields)
    fwfm.publish(later, folder, force=True)
    rows = {"Advertiser": ["nike", None, 17], "list_price": [0.5, 1234.5, None], "bid": BIDS}
    expected = fwfm.load(later).predict(rows | {"tags": ["sport|news", None, "film"]})
    assert fwfm.load_catalogue(folder).predict(ids=KEYS)["predictions"] == pytest.approx(expected, abs=1e-6)


def test_a_version_and_a_catalogue_that_do_not_fit_are_refused_in_either_order(folder, write_model, tmp_path):
    numeric = write_model({Field(name="advertiser", transform="number"): ["17"]})
    with_canary = shutil.copytree(folder, tmp_path / "with-canary")
    fwfm.publish(numeric, with_canary, canary=5)
    with pytest.raises(SystemExit, match="line 2, column 'advertiser': 'nike' is no number"):
        publish_text(with_canary, CSV)

    publish_text(folder, CSV)
    with pytest.raises(fwfm.FwfmError, match=r"catalogue guard: the field 'advertiser' .* ad 'a1'"):
        fwfm.publish(numeric, folder)
    fwfm.publish(numeric, folder, force=True)
    assert "'a1'" in fwfm.status(folder)["catalogue"]["error"]
    with pytest.raises(fwfm.CatalogueError, match="'a1'"):
        fwfm.load_catalogue(folder)


def test_a_catalogue_of_format_1_opens(folder, shop_model):
    """The fixture holds `CSV`. Every later release must read it."""
    shutil.copy(Path(__file__).parent / "format-1" / CATALOGUE, folder)
    assert_holds_the_ads(folder, shop_model)
