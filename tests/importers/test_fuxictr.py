import csv
import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
import yaml

import fwfm
from fwfm.errors import FwfmError
from fwfm_export import import_model, score
from support.commands import fwfm as command
from support.servers import serve

RUNS = Path(__file__).with_name("runs")
LINEAR_TERMS = ["LW", "FeLV", "FiLV"]
CHECKPOINT = "checkpoints/ads/FwFM_FiLV.model"
DATASETS, EXPERIMENTS = "config/dataset_config.yaml", "config/model_config.yaml"
FEATURE_MAP, TOKENS = "data/ads/feature_map.json", "data/ads/feature_vocab.json"


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return rows, pytest.approx([float(row.pop("fuxictr_prob")) for row in rows], abs=1e-6)


@contextmanager
def editing(path):
    text = path.read_text(encoding="utf-8")
    content = json.loads(text) if path.suffix == ".json" else yaml.safe_load(text)
    yield content
    path.write_text(json.dumps(content) if path.suffix == ".json" else yaml.safe_dump(content))


@pytest.fixture
def run(tmp_path):
    """A run to alter, with three experiments described and one trained."""
    skipped = shutil.ignore_patterns("FwFM_LW.*", "FwFM_FeLV.*")
    return shutil.copytree(RUNS / "fuxictr-2.3.9", tmp_path / "run", ignore=skipped)


def imported(source, **options):
    check = RUNS / "fuxictr-2.3.9/predictions/FwFM_FiLV.csv"
    return import_model(source, source.parent / "bundle", check=check, **options)


@pytest.mark.parametrize("linear", LINEAR_TERMS)
@pytest.mark.parametrize("version", ["2.3.9", "2.3.10"])
def test_scores_equal_fuxictrs(tmp_path, version, linear):
    source, bundle = RUNS / f"fuxictr-{version}", tmp_path / "bundle"
    import_model(source, bundle, experiment=f"FwFM_{linear}")
    predictions = source / "predictions" / f"FwFM_{linear}.csv"
    rows, expected = read_rows(predictions)
    assert score(bundle, predictions)["probability"].to_list() == expected
    assert fwfm.load(bundle).predict(rows).tolist() == expected


def test_from_the_command_line_to_a_served_model(tmp_path):
    source, bundle = RUNS / "fuxictr-2.3.10", tmp_path / "bundle"
    predictions = source / "predictions/FwFM_FeLV.csv"
    rows, expected = read_rows(predictions)
    command("import", source, "--experiment", "FwFM_FeLV", "--out", bundle)
    assert [float(line) for line in command("score", bundle, predictions).stdout.split()[1:]] == expected
    with serve(bundle) as server:

        def predict(**body):
            return server.client.post("/predict", json=body).raise_for_status().json()

        reply = predict(instances=rows)
        assert reply["predictions"] == expected
        assert sorted(reply["ignored_fields"]) == ["label", "req", "unused"]
        numbers = {"hour": int, "uid": int, "ratio": float, "count": float, "price": float, "age": int}
        typed = [{k: numbers.get(k, str)(v) for k, v in row.items() if v} for row in rows]
        assert predict(instances=typed)["predictions"] == expected
        context = {"price": 1.5, "age": None, "count": 40}
        rest = [{k: v for k, v in row.items() if k not in context} for row in rows]
        merged = predict(instances=[row | context for row in rest])["predictions"]
        assert predict(instances=rest, context=context)["predictions"] == pytest.approx(merged, abs=1e-6)


@pytest.mark.parametrize("linear", LINEAR_TERMS)
def test_runs_in_the_shape_of_criteo(shared, tmp_path, linear):
    source, bundle = shared / "fixtures/fuxictr" / linear, tmp_path / "bundle"
    import_model(source, bundle)
    rows, expected = read_rows(source / "expected.csv")
    assert score(bundle, source / "expected.csv")["probability"].to_list() == expected
    with serve(bundle) as server:
        assert server.client.post("/predict", json={"instances": rows}).json()["predictions"] == expected


def gather_in_one_folder(run):
    for path in list(run.glob("*/**/*.*")):
        path.rename(run / path.name)


def move_data_to_data_root(run):
    (run / "data").rename(run.parent / "elsewhere")
    with editing(run / DATASETS) as datasets:
        datasets["ads"]["data_root"] = "../elsewhere/"


def move_checkpoints_to_model_root(run):
    (run / "checkpoints").rename(run.parent / "elsewhere")
    with editing(run / EXPERIMENTS) as experiments:
        experiments["Base"]["model_root"] = str(run.parent / "elsewhere")


def link_checkpoints(run):
    (run / "saved").symlink_to((run / "checkpoints").rename(run.parent / "elsewhere"))


def split_configuration(run):
    for name in (DATASETS, EXPERIMENTS):
        folder = (run / name).with_suffix("")
        folder.mkdir()
        for key, settings in yaml.safe_load((run / name).read_text()).items():
            (folder / f"{key}.yaml").write_text(yaml.safe_dump({key: settings}))
        (run / name).unlink()


def add_other_runs(run):
    shutil.copytree(run / "data/ads", run / "data/other")
    with editing(run / "data/other/feature_map.json") as feature_map:
        feature_map["dataset_id"] = "other"
    with editing(run / EXPERIMENTS) as experiments:
        experiments["DeepFM_1"] = {"model": "DeepFM", "dataset_id": "ads"}
    (run / "checkpoints/other").mkdir()
    (run / "checkpoints/other/FwFM_FiLV.model").touch()
    (run / "checkpoints/ads/DeepFM_1.model").touch()


def copy_the_configuration(run):
    shutil.copytree(run / "config", run / "config_backup")


def reorder_by_use_features(run):
    with editing(run / FEATURE_MAP) as feature_map, editing(run / EXPERIMENTS) as experiments:
        experiments["FwFM_FiLV"]["use_features"] = [
            name for entry in feature_map["features"] for name in entry
        ]
        feature_map["features"].reverse()


@pytest.mark.parametrize(
    "arrange",
    [
        gather_in_one_folder,
        move_data_to_data_root,
        move_checkpoints_to_model_root,
        link_checkpoints,
        split_configuration,
        add_other_runs,
        copy_the_configuration,
        reorder_by_use_features,
    ],
)
def test_the_one_trained_run_is_found(run, arrange):
    arrange(run)
    assert imported(run).model == "fwfm-filv"


def test_options_name_files_that_lie_apart(run, tmp_path):
    paths = {"config": "config", "checkpoint": CHECKPOINT, "data": "data/ads"}
    moved = {option: (run / path).rename(tmp_path / f"my-{option}") for option, path in paths.items()}
    options = {"experiment": "FwFM_FiLV"}
    for option, path in moved.items():
        with pytest.raises(FwfmError, match=f"--{option}"):
            imported(run, **options)
        options[option] = path
    assert imported(run, **options).model == "fwfm-filv"


def test_a_choice_among_runs_is_left_to_the_user(run, tmp_path):
    with pytest.raises(FwfmError, match="--experiment: FwFM_FeLV, FwFM_FiLV, FwFM_LW"):
        import_model(RUNS / "fuxictr-2.3.9", tmp_path / "bundle")
    with pytest.raises(FwfmError, match=r"no experiment is named 'FwFM'; .* FwFM_FeLV"):
        imported(run, experiment="FwFM")
    copy_the_configuration(run)
    with editing(run / DATASETS) as datasets:
        datasets["ads"]["feature_cols"][2]["fill_na"] = "nba.com"
    with pytest.raises(FwfmError, match=r"--config: .*config, .*config_backup"):
        imported(run)


@pytest.mark.parametrize(
    ("field", "settings", "spec", "message"),
    [
        ("price", {"normalizer": "StandardScaler"}, {}, "StandardScaler"),
        ("price", {"preprocess": "convert_to_bucket"}, {}, "preprocess"),
        ("site", {"preprocess": "copy_from(geo)"}, {}, r"copy_from\(geo\)"),
        ("count", {"preprocess": "convert_to_bucket(ratio)"}, {}, "preprocess"),
        ("site", {"dtype": "__import__('os').abort()"}, {}, "its dtype"),
        ("site", {"dtype": "int"}, {}, "a token"),
        ("slot", {"fill_na": "none"}, {}, "fill_na"),
        ("item", {"dtype": "str"}, {"share_embedding": "slot"}, "shares a vocabulary with 'slot'"),
        ("site", {}, {"type": "sequence"}, "sequence"),
        ("site", {}, {"feature_encoder": "nn.ReLU()"}, "feature_encoder"),
        ("slot", {}, {"category_processor": "hash_bucket"}, "hash_bucket"),
    ],
)
def test_other_preprocessing_is_refused_by_name(run, field, settings, spec, message):
    with editing(run / DATASETS) as datasets, editing(run / FEATURE_MAP) as feature_map:
        next(column for column in datasets["ads"]["feature_cols"] if column["name"] == field).update(settings)
        next(entry for entry in feature_map["features"] if field in entry)[field].update(spec)
    with pytest.raises(FwfmError, match=f"field '{field}' cannot be imported exactly: .*{message}"):
        imported(run)


@pytest.mark.parametrize(
    ("file", "key", "changes", "message"),
    [
        (EXPERIMENTS, "FwFM_FiLV", {"model": "DeepFM"}, "is a DeepFM model"),
        (EXPERIMENTS, "Base", {"task": "regression"}, "trained for regression"),
        (EXPERIMENTS, "Base", {"feature_specs": [{"name": "geo", "feature_encoder": "nn.Tanh()"}]}, "'geo'"),
        (EXPERIMENTS, "FwFM_FiLV", {"dataset_id": "other"}, "found no checkpoint"),
        (DATASETS, "ads", {"feature_cols": []}, "do not belong together.*site"),
        (TOKENS, "geo", {"new": 40}, "field 'geo' has 5 rows in the checkpoint"),
        (TOKENS, "geo", {"": 1}, "field 'geo' .* empty text"),
        (TOKENS, "ratio", {"1e+20": 1}, "field 'ratio' .* lost digits"),
    ],
)
def test_runs_that_cannot_be_reproduced_are_refused(run, file, key, changes, message):
    with editing(run / file) as content:
        content[key] |= changes
    with pytest.raises(FwfmError, match=message):
        imported(run)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state | {"mlp.0.weight": torch.ones(1)}, r"holds mlp\.0\.weight"),
        (lambda state: {k: v for k, v in state.items() if ".geo." not in k}, r"lacks .*\.geo\.weight"),
        (
            lambda state: {k.replace("n_weight", "n_weight_layer"): v for k, v in state.items()},
            r"FuxiCTR 1\.x",
        ),
        (lambda state: {"model": state}, "holds more than"),
    ],
)
def test_other_checkpoints_are_refused(run, change, message):
    torch.save(change(torch.load(run / CHECKPOINT)), run / CHECKPOINT)
    with pytest.raises(FwfmError, match=message):
        imported(run)


@pytest.mark.parametrize("size", [0, 3, 9000])
def test_a_half_copied_checkpoint_is_named(run, size):
    os.truncate(run / CHECKPOINT, size)
    with pytest.raises(FwfmError, match=r"FwFM_FiLV\.model is damaged"):
        imported(run)


def test_ready_made_ids_are_refused(run):
    (run / TOKENS).unlink()
    with pytest.raises(FwfmError, match=r"without feature_vocab\.json"):
        imported(run)


def test_no_file_of_a_run_is_executed(run, tmp_path):
    marker = tmp_path / "executed"

    class Marking:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    torch.save({"bias": Marking()}, run / CHECKPOINT)
    with pytest.raises(FwfmError, match="holds more than"):
        imported(run)
    (run / EXPERIMENTS).write_text(f"Base: !!python/object/apply:os.mkdir ['{marker}']")
    with pytest.raises(FwfmError, match="not plain YAML"):
        imported(run)
    assert not marker.exists()
