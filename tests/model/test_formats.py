import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fwfm
from fwfm.bundle import files
from support.bundles import random_bundle

FIXTURES = Path(__file__).parent


def edited(bundle, tmp_path, edit):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    manifest = json.loads((copy / "manifest.json").read_bytes())
    edit(manifest)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    return copy


@pytest.mark.parametrize("fixture", ["format-1", "format-2"])
def test_every_format_opens_and_survives_being_rewritten(fixture, tmp_path):
    expected = json.loads((FIXTURES / fixture / "expected.json").read_bytes())
    rewritten = shutil.copytree(FIXTURES / fixture / "bundle", tmp_path / "copy")
    manifest = files.read_manifest(rewritten)
    assert files.write_manifest(rewritten, manifest).fields == manifest.fields
    for path in (FIXTURES / fixture / "bundle", rewritten):
        model, rows = fwfm.load(path), expected["instances"]
        np.testing.assert_allclose(model.predict(rows), expected["predictions"], rtol=1e-5)
        logits = np.array([each["logit"] for each in model.explain(rows)])
        np.testing.assert_allclose(1 / (1 + np.exp(-logits)), expected["predictions"], rtol=1e-5)
        context = dict(rows[0])
        scores = model.predict([{"site": context.pop("site")}] * 20, context)
        np.testing.assert_allclose(scores, expected["predictions"][0], rtol=1e-5)


def test_format_1_keeps_its_value_rule(tmp_path):
    def edit(manifest):
        manifest["training"]["options"]["null_token"] = "NA"
        for field in manifest["fields"]:  # outside format 1's checksum, so they must do nothing
            field.update(null_tokens=["NA"], spaces="unicode")

    model = fwfm.load(edited(FIXTURES / "format-1/bundle", tmp_path, edit))
    unseen, token, spaced, missing, known = model.predict({"gender": ["new", "NA", "m\xa0", None, "m "]})
    assert unseen == token == spaced
    assert len({unseen, missing, known}) == 3


def test_each_damaged_or_absent_file_is_named(bundle, tmp_path):
    for file in bundle.path.iterdir():
        copy = shutil.copytree(bundle.path, tmp_path / file.name.replace(".", "-"))
        (copy / file.name).write_bytes(file.read_bytes()[:-1])
        with pytest.raises(fwfm.BundleError, match=file.name):
            fwfm.load(copy)
        (copy / file.name).unlink()
        with pytest.raises(fwfm.BundleError, match=file.name):
            fwfm.load(copy)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m["fields"].reverse(), "edited"),
        (lambda m: m["fields"][0].update(null_tokens=["NA"]), "edited"),
        (lambda m: m["fields"][0].update(is_list=True), "edited"),
        (lambda m: m["fields"][0].update(spaces="ascii"), "edited"),
        (lambda m: m.update(weight_column="site"), "edited"),
        (lambda m: m.update(optional_files=["weights.bin"]), "edited"),
        (lambda m: m.update(format=1), "edited"),
        (lambda m: m["checksums"].update({"../outside": "0"}), "damaged"),
        (lambda m: m.update(format=3), "upgrade fwfm"),
        (lambda m: m.update(requires=["attention"], fields=None), "requires attention.*upgrade fwfm"),
    ],
)
def test_edited_or_newer_manifests_are_refused(bundle, tmp_path, edit, message):
    with pytest.raises(fwfm.BundleError, match=message):
        fwfm.load(edited(bundle.path, tmp_path, edit))


def test_keys_of_a_later_release_are_kept(bundle, tmp_path):
    copy = shutil.copytree(bundle.path, tmp_path / "copy")
    manifest = files.read_manifest(copy)
    first = manifest.fields[0].model_copy(update={"owner": "ads"})
    files.write_manifest(
        copy, manifest.model_copy(update={"notes": [1], "fields": (first, *manifest.fields[1:])})
    )
    again = files.write_manifest(copy, files.read_manifest(copy))
    assert (again.notes, again.fields[0].owner) == ([1], "ads")
    assert fwfm.load(copy).predict([{}]) == fwfm.load(bundle.path).predict([{}])


def test_scoring_does_without_optional_files(tmp_path):
    path = random_bundle(tmp_path / "model", optional_files={"state.bin": lambda at: at.write_text("1")}).path
    assert "state.bin" in files.present_files(path, files.verify(path))
    (path / "state.bin").write_text("2")
    with pytest.raises(fwfm.BundleError, match=r"state\.bin is damaged"):
        files.verify(path)
    (tmp_path / "private").mkdir()
    files.copy_verified(path, tmp_path / "private")
    assert not (tmp_path / "private/state.bin").exists()
    (path / "state.bin").unlink()
    assert "state.bin" not in files.present_files(path, files.verify(path))


def test_requests_may_carry_the_columns_that_are_never_fields(tmp_path):
    made = random_bundle(tmp_path / "model", weight_column="w", impressions_column="n", time_column="t")
    model = fwfm.load(made.path)
    assert model.predict([{"ad": 1, "w": 9, "n": 3}], {"t": "noon"}) == model.predict([{"ad": 1}])


def test_the_example_holds_no_value_of_a_large_field(tmp_path):
    people = [f"person-{number}" for number in range(101)]
    features = {"site": ["nba.com"], "user": people, "friends": people}
    path = random_bundle(tmp_path / "model", features=features, lists=["friends"]).path
    assert "person-" not in (path / "manifest.json").read_text()
    assert files.read_manifest(path).example == {"site": "nba.com", "user": "example", "friends": ["example"]}
