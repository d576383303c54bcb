"""Each model against its formula, written out naively in float64, and against its parameter count."""

import math
from itertools import combinations

import numpy as np
import pytest
import torch

import fwfm
import fwfm_export
from fwfm.errors import FwfmError
from fwfm_export.dataset.dataset import open_dataset
from fwfm_export.export import write_bundle
from fwfm_export.networks.baselines import MULTIPLIERS, PRIME
from fwfm_export.training.calibration import calibrate
from fwfm_export.training.models import build_network
from fwfm_export.training.options import read_options
from support.servers import serve, wait_for

COLUMNS = ["site", "advertiser", "device", "gender", "hour"]
N, PAIRS, K = 5, 10, 3
GROUPS = {"ad": ["advertiser"], "user": ["device", "gender"]}
GROUP_OF = [0, 1, 2, 2, 0]

MODELS = {
    "lr": ({"model": "lr"}, lambda m: m),
    "poly2": ({"model": "poly2", "hash_size": 256}, lambda m: m + 256),
    "fm": ({"model": "fm"}, lambda m: m + m * K),
    "ffm": ({"model": "ffm"}, lambda m: m + m * (N - 1) * K),
    "ffm hashed": ({"model": "ffm", "hash_size": 17}, lambda m: m + 17 * (N - 1) * K),
    "lw": ({"linear": "lw"}, lambda m: m + m * K + PAIRS),
    "felv": ({"linear": "felv"}, lambda m: 2 * m * K + PAIRS),
    "filv": ({"linear": "filv"}, lambda m: N * K + m * K + PAIRS),
    "ones": ({"linear": "ones"}, lambda m: m * K + PAIRS),
    "filv grouped": ({"groups": GROUPS}, lambda m: N * K + m * K + PAIRS + 6),
    "felv grouped": ({"linear": "felv", "groups": GROUPS}, lambda m: 2 * m * K + PAIRS + 6),
}


def naive_logit(name, weights, ids):
    kind, v, w = name.split()[0], weights.get("embeddings"), weights.get("linear")
    logit = weights["bias"][0]
    for field, i in enumerate(ids):
        if kind == "felv":
            logit += v[i] @ w[i]
        elif kind == "filv":
            logit += v[i] @ weights["field_vectors"][field]
        else:
            logit += v[i].sum() if kind == "ones" else w[i, 0]
    for pair, ((f, i), (g, j)) in enumerate(combinations(enumerate(ids), 2)):
        if kind == "poly2":
            slot = i * MULTIPLIERS[0] % PRIME + j * MULTIPLIERS[1] % PRIME
            logit += weights["pairs"][slot % len(weights["pairs"]), 0]
        elif kind == "ffm":
            by_field = v.reshape(-1, N - 1, K)
            logit += by_field[i % len(by_field), g - 1] @ by_field[j % len(by_field), f]
        elif kind != "lr":
            r = 1 if kind == "fm" else weights["pair_weights"][pair]
            if "grouped" in name:
                low, high = sorted([GROUP_OF[f], GROUP_OF[g]])
                r *= weights["group_weights"][[0, 1, 3][high] + low]
            logit += r * (v[i] @ v[j])
    return logit


@pytest.fixture(scope="module")
def log(clicks, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "log.csv"
    clicks.select("click", *COLUMNS).write_csv(path)
    return path


@pytest.fixture(scope="module")
def dataset(log):
    with open_dataset(log, None, None, read_options({}), None) as dataset:
        yield dataset


@pytest.fixture(scope="module")
def rows(clicks):
    return [*clicks.select(COLUMNS).head(30).to_dicts(), dict.fromkeys(COLUMNS, "unseen")]


def random_network(name, dataset):
    network = build_network(dataset.vocabulary, read_options({"dim": K} | MODELS[name][0]))
    random = torch.Generator().manual_seed(0)
    for weights in network.weights().values():
        weights.data.normal_(0, 0.5, generator=random)
    return network


def naive_probabilities(name, network, dataset, rows):
    weights = {key: each.detach().double().numpy() for key, each in network.weights().items()}
    ids = dataset.vocabulary.encode(rows).ids.tolist()
    return [1 / (1 + math.exp(-naive_logit(name, weights, each))) for each in ids]


def test_each_model_scores_by_its_formula_over_http(dataset, rows, tmp_path):
    context = {"device": "tv", "hour": 20}
    candidates = [{name: row[name] for name in COLUMNS if name not in context} for row in rows]
    expected = {}
    for name in MODELS:
        network = random_network(name, dataset)
        write_bundle(tmp_path / name, network, dataset.vocabulary, model=name)
        merged = [*rows, *(candidate | context for candidate in candidates)]
        expected[name] = naive_probabilities(name, network, dataset, merged)
        assert fwfm.load(tmp_path / name).predict(merged) == pytest.approx(expected[name], abs=1e-6), name

    folder = tmp_path / "folder"
    folder.mkdir()
    first = next(iter(MODELS))
    (tmp_path / first).rename(folder / "0")
    with serve(folder) as server:
        for version, name in enumerate(MODELS):
            if version:
                (tmp_path / name).rename(folder / str(version))
            wait_for(lambda version=version: server.client.get("/model").json()["version"] == str(version))
            bodies = {"instances": rows}, {"instances": candidates, "context": context}
            scores = [
                p for body in bodies for p in server.client.post("/predict", json=body).json()["predictions"]
            ]
            assert scores == pytest.approx(expected[name], abs=1e-6), name


@pytest.mark.parametrize("name", MODELS)
def test_each_model_trains_and_counts_its_parameters_as_the_paper_does(name, log, train):
    options, count = MODELS[name]
    trained, model = train(log, dim=K, test=log, **options)
    assert trained.parameters == count(model.vocabulary.size)
    assert trained.test.auc > 0.55
    assert trained.test.log_loss == pytest.approx(fwfm_export.evaluate(model, log).log_loss, abs=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_calibration_multiplies_every_term_by_the_slope(name, dataset, rows):
    network, ids = random_network(name, dataset), torch.from_numpy(dataset.vocabulary.encode(rows).ids.T)
    before = torch.cat(network.terms(network.gather(ids))).detach()
    calibrate(network, 0.7, dataset.train)
    after = torch.cat(network.terms(network.gather(ids))).detach()
    np.testing.assert_allclose(after, 0.7 * before, atol=1e-5)


def test_a_model_too_large_for_memory_is_refused(dataset, monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 100)
    with pytest.raises(FwfmError, match="raise --min-count"):
        build_network(dataset.vocabulary, read_options({"model": "ffm"}))


def test_one_field_is_enough_for_all_but_the_pair_models(clicks, train):
    for model in ("lr", "fm", "fwfm"):
        assert len(set(train(clicks["click", "site"], model=model)[1].predict(clicks[["site"]]))) > 10
    with pytest.raises(FwfmError, match="at least two fields"):
        train(clicks["click", "site"], model="ffm")
