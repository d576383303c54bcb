import polars as pl
import pytest

from fwfm.errors import FwfmError
from fwfm_export.data import open_table
from fwfm_export.data.labels import find_label, read_labels


def labels(path):
    table = open_table(path)
    column = find_label(table)
    return [label for batch in table.batches([column]) for label in read_labels(batch, column)]


@pytest.mark.parametrize(
    ("content", "label"),
    [
        ("mobile,Is Click,site\n0,0,a\n1,0,b\n", "Is Click"),
        ("site,bought,constant\na,true,1\nb,False,1\n", "bought"),
        ("outcome,is_weekend,video\nyes,0,1\nno,1,0\n", "outcome"),
        ("bought,isMobile\nt,0\nf,1\n", "bought"),
        ("video,is_converted\n0,0\n1,1\n", "is_converted"),
        ("hour,won\n2,-1\n1,1\n", "won"),
        ("label,click\nshoes,0\nhats,1\n", "click"),
        ("click,mobile\n2,0\n1,1\n", "click"),
        ("y,mobile\n0,0\n,1\n1,1\n", "y"),
    ],
)
def test_the_label_is_found_by_name_or_by_values(content, label, write):
    assert find_label(open_table(write(content))) == label


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("video,bought\n0,1\n1,0\n", "could be 'video' or 'bought'; name it with --label"),
        ("video,bought\n" + "0,1\n1,0\n" * 50 + "1,?\n", "could be 'video' or 'bought'"),
        ("label,mobile\nwon,0\nlost,1\n", "line 2: the label 'label' is 'won'.*--label"),
        ("outcome,is_weekend\nwon,0\nlost,1\n", "no label column"),
        ("label,click\n0,1\n1,0\n", "could be 'label' or 'click'"),
        ("site,hour\na,1\nb,2\n", "no label column"),
        ("click,site\n0,a\n2,b\n", "line 3: the label 'click' is '2'.*--impressions"),
        ("click,site\n0,a\n0.5,b\n", "line 3: the label 'click' is '0.5'"),
        ("click,site\n0,a\n,b\n", "line 3: the label 'click' is empty"),
        ("click,site\n0,a\n1,b\n-1,b\n", "line 4: .* both 0 and -1"),
    ],
    ids=lambda text: text[:30],
)
def test_a_doubtful_label_is_refused(content, message, write):
    with pytest.raises(FwfmError, match=message):
        labels(write(content))


@pytest.mark.parametrize(
    "pair",
    [
        [0, 1],
        [-1, 1],
        [0.0, 1.0],
        [False, True],
        ["FALSE", " true "],
        ["0,0", "+1E+00"],
        ["No", "Yes"],
        ["f", "t"],
    ],
)
def test_every_spelling_of_a_label(pair, tmp_path):
    frame = pl.DataFrame({"click": pair, "site": ["a", "b"]})
    frame.write_csv(tmp_path / "log.csv")
    frame.write_parquet(tmp_path / "log.parquet")
    assert labels(tmp_path) == [0, 1, 0, 1]
