"""What a column is taken for. Each rule has the columns that it must catch, and those that it must spare."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from fwfm.errors import FwfmError
from fwfm_export.dataset.dataset import open_dataset
from fwfm_export.training.options import read_options

ROWS = 1200
RANDOM = np.random.default_rng(0)
CLICK = RANDOM.random(ROWS) < 0.2
LUCK = RANDOM.random(ROWS)
IDS = RANDOM.integers(120, size=ROWS).tolist()
HOURS = [datetime(2026, 3, 1) + timedelta(hours=row // 20) for row in range(ROWS)]
GENRES = ["Action", "Comedy", "Film Noir", "Drama", "Sci-Fi", "War"]
SETS = [sorted(RANDOM.choice(GENRES, 1 + each % 3, replace=False).tolist()) for each in IDS]


def among(*values):
    return [values[each % len(values)] for each in IDS]


def stamps(form):
    return [hour.strftime(form) for hour in HOURS]


def shuffled(values):
    return np.random.default_rng(1).permutation(values)


@pytest.fixture
def opened(tmp_path):
    def run(columns, suffix="csv", **options):
        frame = pl.DataFrame({"click": CLICK, "site": LUCK * 1000 // 1 % 4, **columns})
        path = tmp_path / f"log.{suffix}"
        getattr(frame, f"write_{suffix}")(path)
        with open_dataset(path, None, None, read_options(options), None) as dataset:
            return dataset.vocabulary

    return run


def kind(vocabulary, name):
    field = next((field for field in vocabulary.fields if field.name == name), None)
    return field and ("list" if field.is_list else field.transform)


def ids(vocabulary, name, values):
    """What a request's values become. 0 is NULL."""
    place = [field.name for field in vocabulary.fields].index(name)
    encoded = vocabulary.encode([{"site": 1, name: value} for value in values])
    return (encoded.ids[:, place] - vocabulary.offsets[place]).tolist()


KINDS = [
    # Leaks, and fields that are merely strong
    ("no_click", 1 - CLICK, None),
    ("conversion", 1 * (CLICK & (LUCK < 0.1)), None),
    ("dwell", np.where(CLICK, LUCK * 60, 0), None),
    ("landing_page", [f"p{each}" if click else None for each, click in zip(IDS, CLICK, strict=True)], None),
    ("action", np.where(CLICK, among("tap", "swipe"), among("view", "skip", "hide")), None),
    ("intent", np.where(LUCK < 0.97, CLICK, ~CLICK), "text"),
    ("retargeted", np.where(CLICK, LUCK < 0.5, LUCK < 0.01), "text"),
    ("hidden", ~CLICK & (LUCK < 0.5), "text"),
    ("tester", CLICK & (LUCK < 0.02), "text"),
    # Times, and ids that resemble them
    ("hour", stamps("%y%m%d%H"), None),
    ("slot", stamps("%Y%m%d%H"), None),
    ("slot", shuffled(stamps("%y%m%d%H")), None),
    ("day", shuffled(stamps("%Y%m%d")), None),
    ("day", stamps("%y%m%d"), None),
    ("part", stamps("%Y-%m-%d"), None),
    ("part", stamps("%d/%m/%Y %H:%M"), None),
    ("part", stamps("%Y-%m-%d-%H"), None),
    ("timestamp", [874_724_710 + 3600 * each for each in IDS], None),
    ("seen", [874_724_710 + row // 5 for row in range(ROWS)], None),
    ("date", [46_082 + row // 100 for row in range(ROWS)], None),
    ("zone", [46_082 + row // 100 for row in range(ROWS)], "text"),
    ("hour", stamps("%H"), "integer"),
    ("birth_date", [f"19{50 + each % 40}-01-01" for each in IDS], "text"),
    ("candidate", [1_700_000_000 + 7 * each for each in IDS], "text"),
    ("user_id", [1_700_000_000 + row // 5 for row in range(ROWS)], "text"),
    ("ad", [20_260_101 + each for each in IDS], "text"),
    ("chrome", among("120.0.6099", "119.0.6045"), "text"),
    # Lists, and text that merely holds a bar
    ("genres", ["|".join(each) for each in SETS], "list"),
    ("genres", [" | ".join(each) for each in SETS], "list"),
    ("history", ["|".join(map(str, RANDOM.integers(10**9, size=1 + each % 6))) for each in IDS], "list"),
    ("genres", list(map(str, SETS)), "list"),
    ("segments", ["{" + ",".join(map(str, range(each % 4))) + "}" for each in IDS], "list"),
    ("title", [f"Story {each} | {GENRES[each % 6]} | The Post" for each in IDS], "text"),
    ("title", among("Boots|Shop", "Red shoes|Sale|Shop", "Shop", "Hats", "Gloves|Shop"), "text"),
    ("locale", among("en|US", "en|GB", "fr|FR", "fr|CA"), "text"),
    ("age", among("[18, 25]", "[25, 35]"), "text"),
    # Quantities, and codes that resemble them
    ("price", [f"{each / 10}" if each % 9 else "NA" for each in IDS], "buckets"),
    ("price", [f"${each * 17.01:,.2f}" for each in IDS], "buckets"),
    ("share", [f"{each / 10}%" for each in IDS], "buckets"),
    ("paid", [f"{each},{each % 7}0 €" for each in IDS], "buckets"),
    ("rating", among(3.7, 4.2, 4.9), "buckets"),
    ("stars", among(3.5, 4, 4.5), "buckets"),
    ("size", among("300,250", "728,90", "160,600"), "text"),
    ("os_version", [f"{10 + each % 8}.{each % 7}" for each in IDS], "text"),
    ("system", among("14.2", "15.1", "16.0"), "text"),
    ("offer", among("10% off", "free", "$5"), "text"),
    # Whole numbers
    ("ad", [f"1.2{each:05}4E7" for each in IDS], "integer"),
    ("ad", [row // 2 + 10 if row > 1 else "1e+05" for row in range(ROWS)], "integer"),
    ("agent", among("007", "7", "12"), "text"),
    ("agent", among("007", "M", "Q"), "text"),
    # Names that a weight might have
    ("weight", among("light", "heavy"), "text"),
    ("count", among(0, 1, 2), "text"),
    ("item_count", among(1, 2, 3), "text"),
]


@pytest.mark.parametrize(("name", "values", "expected"), KINDS, ids=[case[0] for case in KINDS])
def test_a_column_is_taken_for_what_it_is(name, values, expected, opened):
    assert kind(opened({name: pl.Series(values, strict=False)}), name) == expected


@pytest.mark.parametrize(
    ("written", "same", "later"),
    [
        (among("1e+05", "100001"), [100000, "1e+05", "100000"], "a17"),
        (among("1.2000014E7", "1.2E7"), [12000014, "1.2000014E7"], 5),
        (among("07", "10"), [7, "07"], 11),
        (among("14.2", "15.1"), ["14.2", 14.2], "14.2.1"),
        (among("300,250", "728,90"), ["300,250"], "970,250"),
        ([f"${each * 17.01:,.2f}" for each in IDS], ["$1,017.50", 1017.5], "$99,999.00"),
        ([f"{each},{each % 7}5" for each in IDS], ["12,55", 12.55], "1.000,5"),
        ([f"{each / 10}" if each % 9 else "NA" for each in IDS], ["NA", None], 1e6),
    ],
    ids=lambda each: str(each)[:12],
)
def test_a_request_may_spell_a_value_as_the_log_did(written, same, later, opened):
    *equal, _ = ids(opened({"x": written}), "x", [*same, later])
    assert len(set(equal)) == 1 and equal[0] != 0


def test_a_respelt_id_is_found_among_many_that_are_not(opened):
    ads = [row // 2 + 10 for row in range(12_001)] + ["1e+05"]
    vocabulary = opened(
        {"click": np.arange(12_002) % 7 == 0, "site": [0, 1] * 6001, "ad": list(map(str, ads))}
    )
    assert kind(vocabulary, "ad") == "integer"


@pytest.mark.parametrize(
    "written",
    [[repr(float(2**62 + each * 4096)) for each in IDS], [f"{1.23456e12 + each * 1e7:.5E}" for each in IDS]],
    ids=["pandas", "Excel"],
)
def test_ids_that_lost_digits_are_refused(written, opened):
    with pytest.raises(FwfmError, match=r"line \d+, column 'user': .* lost digits"):
        opened({"user": written})


@pytest.mark.parametrize(
    ("name", "written"), [("ad", among("7", "100 000")), ("ad_id", [f"{1_234_000 + each:,}" for each in IDS])]
)
def test_ids_with_marks_between_their_thousands_are_refused(name, written, opened):
    with pytest.raises(FwfmError, match=f"column '{name}': '1.*' has marks"):
        opened({name: written})


@pytest.mark.parametrize("name", ["weight", "Count", "sample_weight", "impressions"])
def test_a_column_that_may_hold_weights_stops_training_until_it_is_named(name, opened):
    columns = {name: np.where(CLICK, 1, 10)}
    with pytest.raises(
        FwfmError, match=f"--weight {name}, or --impressions {name}.*--numeric, --categorical"
    ):
        opened(columns)
    assert kind(opened(columns, weight=name), name) is None
    assert kind(opened(columns, categorical=name), name) == "text"


def test_options_overrule_the_rules(opened, caplog):
    caplog.set_level("INFO")
    columns = {"no_click": ~CLICK, "day": stamps("%Y-%m-%d"), "genres": ["|".join(each) for each in SETS]}
    vocabulary = opened(columns, categorical=list(columns))
    assert [kind(vocabulary, name) for name in columns] == ["text"] * 3
    opened(columns)
    assert "no_click: left out, because it gives the label away" in caplog.text


@pytest.mark.parametrize(
    ("cells", "suffix", "options", "separator"),
    [
        (SETS, "parquet", {}, "|"),
        (SETS, "ndjson", {}, "|"),
        (SETS, "json", {}, "|"),
        ([",".join(each) for each in SETS], "csv", {"lists": "genres=,"}, ","),
        (["|".join(each) for each in SETS], "csv", {"lists": ["Genres"]}, "|"),
        (list(map(str, SETS)), "csv", {}, "|"),
    ],
)
def test_every_format_gives_the_same_list_field(cells, suffix, options, separator, opened):
    vocabulary = opened({"genres": cells}, suffix, **options)
    assert vocabulary.fields[1].separator == separator
    assert sorted(vocabulary.features[1]) == sorted(GENRES)


def test_a_member_that_holds_a_bar_is_never_split(opened):
    vocabulary = opened({"pages": among(["Home | Shop"], ["Cart", "Home | Shop"])}, "parquet")
    assert vocabulary.fields[1].separator is None and "Home | Shop" in vocabulary.features[1]


def test_nested_keys_are_fields_and_what_cannot_be_one_is_left_out(opened):
    columns = {"geo": among({"country": "fr", "zone": 1}, {"country": "de", "zone": 2})}
    columns |= {"seen": among([{"ad": 1}], []), "vector": among([0.5, 0.25], [0.1, 0.7])}
    for suffix in ("parquet", "ndjson"):
        assert [field.name for field in opened(columns, suffix).fields] == ["site", "geo.country", "geo.zone"]
    assert [field.name for field in opened(columns, "ndjson", ignore="geo").fields] == ["site"]
    with pytest.raises(FwfmError, match="'seen': objects"):
        opened(columns, "parquet", categorical="seen")


def test_too_many_keys_are_refused_before_the_rows_are_read(tmp_path):
    (tmp_path / "log.jsonl").write_text("".join(f'{{"won": 1, "key{row}": 1}}\n' for row in range(3000)))
    with (
        pytest.raises(FwfmError, match="3,001 columns or keys"),
        open_dataset(tmp_path / "log.jsonl", None, None, read_options({}), None),
    ):
        pass


@pytest.mark.parametrize(
    ("data", "lists", "ignored"),
    [
        ("kuairand/20220425.csv", ["tags", "history"], ["time_ms"]),
        ("criteo/sample.ffm", ["field_16", "field_17"], ["field_11"]),
        ("criteo/train.csv", [], []),
        ("frappe/valid.csv", [], []),
    ],
)
def test_real_logs_need_no_option(data, lists, ignored, real_data):
    if not (real_data / data).exists():
        pytest.skip(f"{data} is absent")
    with open_dataset(real_data / data, None, None, read_options({}), None) as dataset:
        fields = dataset.vocabulary.fields
    assert [field.name for field in fields if field.is_list] == lists
    assert all(field.transform == "text" for field in fields) and dataset.ignored == ignored
