"""Bids, the catalogue and several models, by both ways in."""

import pytest

import fwfm
from support.bundles import FEATURES, list_bundle, random_bundle
from support.catalogues import random_catalogue
from support.servers import serve, serve_app, wait_for

BOTH = ["fwfm", "cvr"]
CONVERSION_FEATURES = {"advertiser": FEATURES["advertiser"][::-1], "site": ["cnn.com"], "hour": ["7", "8"]}


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    return list_bundle(tmp_path_factory.mktemp("clicks") / "model")


@pytest.fixture(scope="module")
def conversions(tmp_path_factory):
    path = tmp_path_factory.mktemp("conversions") / "model"
    return random_bundle(path, seed=1, features=CONVERSION_FEATURES, bias=0.5)


@pytest.fixture(scope="module")
def catalogue(clicks):
    return random_catalogue(clicks, 80, ["ad", "advertiser", "tags"])


@pytest.fixture(scope="module", params=[serve, serve_app])
def server(request, clicks, conversions, catalogue, tmp_path_factory):
    folder = tmp_path_factory.mktemp("folder")
    fwfm.publish(clicks.path, folder)
    catalogue.publish(folder)
    with request.param(folder, env={"FWFM_MODEL": f"cvr={conversions.path}"}) as running:
        yield running


def ask(server, path="/predict", **body):
    reply = server.client.post(path, json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


@pytest.mark.parametrize("models", [None, BOTH])
def test_ids_and_rank_match_brute_force(server, catalogue, clicks, conversions, models):
    bundles = (clicks, conversions) if models else (clicks,)
    for predict, rank in catalogue.requests(clicks, 12, seed=len(bundles)):
        if models:
            predict["context"]["hour"] = "7"
        catalogue.check_predict(predict, ask(server, **predict, models=models), *bundles)
        catalogue.check_rank(rank, ask(server, "/rank", **rank, models=models), *bundles)


@pytest.mark.parametrize("count", [0, 5, 30, 9000])
@pytest.mark.parametrize("form", ["instances", "columns"])
def test_bids_and_two_models_decide_among_sent_candidates(server, clicks, conversions, count, form):
    context, names = {"site": "cnn.com", "hour": "8", "segments": ["s1", "s2"]}, ["tags", "advertiser", "ad"]
    rows = [row | {"tags": row["tags"][:3]} for row in clicks.rows(min(count, 30), count, names)]
    rows *= count // max(len(rows), 1)
    sent = rows if form == "instances" else {name: [row[name] for row in rows] for name in names}
    bids = [place % 4 / 2 for place in range(count)]
    reply = ask(server, context=context, **{form: sent}, bids=bids, models=BOTH, top_k=3)

    for name, bundle in zip(BOTH, (clicks, conversions), strict=True):
        expected = [bundle.probability(context | row) for row in rows[-30:]]
        assert reply["by_model"][name]["predictions"][-30:] == pytest.approx(expected, abs=1e-6)
        assert reply["by_model"][name]["version"] == bundle.version
    each = zip(*(reply["by_model"][name]["predictions"] for name in BOTH), strict=True)
    assert reply["predictions"] == pytest.approx([click * conversion for click, conversion in each])
    assert reply["values"] == pytest.approx(
        [bid * p for bid, p in zip(bids, reply["predictions"], strict=True)]
    )
    assert reply["top"] == sorted(range(count), key=lambda place: -reply["values"][place])[:3]
    assert (reply["version"], "ignored_fields" in reply) == (clicks.version, False)


def test_each_model_takes_the_fields_that_it_knows(server, clicks, conversions):
    row = {"site": "cnn.com", "hour": "8", "ad": "3"}
    plain = ask(server, instances=[row])
    assert plain == {
        "predictions": [pytest.approx(clicks.probability(row), abs=1e-6)],
        "version": clicks.version,
        "ignored_fields": ["hour"],
    }
    expected = [pytest.approx(conversions.probability(row), abs=1e-6)]
    for reply in (
        ask(server, instances=[row], models=["cvr"]),
        ask(server, "/v1/models/cvr:predict", instances=[row]),
    ):
        assert (reply["predictions"], reply["version"]) == (expected, conversions.version)
        assert reply["ignored_fields"] == ["ad"]
    assert server.client.get("/v1/models").json() == {"models": BOTH}
    assert len(server.client.get("/v2/models/cvr").json()["inputs"]) == 3


@pytest.mark.parametrize(
    ("path", "body", "location", "message"),
    [
        ("/predict", {"instances": [{}], "bids": [1, 2]}, ["bids"], "one bid for each"),
        ("/predict", {"instances": [{}, {}], "bids": [1, -2]}, ["bids", 1], "at least 0"),
        ("/predict", {"instances": [{}], "bids": ["1"]}, ["bids", 0], "float"),
        ("/predict", {"instances": [{}], "ids": ["a1"]}, ["instances"], "either"),
        ("/predict", {"ids": ["a1"], "context": {"ad": 1}}, ["context", "ad"], "catalogue too"),
        (
            "/predict",
            {"instances": [{"our": 1}], "models": BOTH},
            ["instances", 0, "our"],
            "nearest is 'hour'",
        ),
        ("/predict", {"instances": [], "models": ["cvr", "ctr"]}, ["models", 1], "no such model"),
        ("/predict", {"instances": [], "models": ["cvr", "cvr"]}, ["models", 1], "twice"),
        ("/predict", {"instances": [], "models": []}, ["models"], "length"),
        ("/rank", {"context": {}}, ["top_k"], "how many"),
        ("/rank", {"top_k": 1, "instances": []}, ["instances"], "no candidates"),
        ("/rank", {"top_k": 1, "where": {"sise": "1x1"}}, ["where", "sise"], "'size'"),
        ("/explain", {"ids": ["a1"]}, ["ids"], "unknown key"),
    ],
)
def test_bad_auctions_say_where_and_why(server, path, body, location, message):
    reply = server.client.post(path, json=body)
    (fault,) = reply.json()["detail"]
    assert (reply.status_code, fault["loc"]) == (422, ["body", *location])
    assert message in fault["msg"]


def test_limits_and_deadlines_cover_the_catalogue(server):
    many = list(range(10_001))
    for path, body in (("/predict", {"ids": many}), ("/rank", {"top_k": 1, "exclude": many})):
        assert server.client.post(path, json=body).status_code == 413
    assert server.client.post("/rank", json={"top_k": 1}, headers={"x-timeout-ms": "0"}).status_code == 504
    assert len(ask(server, "/rank", top_k=10**9)["ids"]) == 80


def test_the_catalogue_shows_in_the_metrics_the_model_and_the_docs(server, catalogue):
    def counts():
        names = ("fwfm_catalogue_unknown_ids_total", "fwfm_predictions_total")
        return [server.metric(names[0]), *(server.metric(names[1], model=model) for model in BOTH)]

    before = counts()
    ask(server, ids=["a1", "gone", "a2", 99, "a3"])
    ask(server, "/rank", top_k=4, models=["cvr"])
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [2, 3, 4]
    unseen = sum(ad["ad"] == "unseen" for ad in catalogue.ads) / 80
    described = server.client.get("/model").json()["catalogue"]
    assert (described["ads"], described["unknown_ids"]) == (80, counts()[0])
    assert described["null_ratio"]["ad"] == server.metric("fwfm_catalogue_null_ratio", field="ad") == unseen
    assert server.metric("fwfm_catalogue_ads") == 80
    body = server.client.get("/openapi.json").json()["paths"]["/rank"]["post"]["requestBody"]
    assert len(ask(server, "/rank", **body["content"]["application/json"]["example"])["ids"]) == 3


def test_with_no_catalogue_the_command_is_named(create_app):
    for path, body in (("/predict", {"ids": ["a1"]}), ("/rank", {"top_k": 1})):
        reply = create_app.client.post(path, json=body)
        assert (reply.status_code, "fwfm catalogue" in reply.text) == (422, True)


def test_catalogues_and_each_models_versions_are_followed(clicks, conversions, catalogue, tmp_path):
    main, other = tmp_path / "main", tmp_path / "other"
    newer = random_bundle(tmp_path / "newer", seed=2, features=CONVERSION_FEATURES)
    fwfm.publish(clicks.path, main)
    fwfm.publish(conversions.path, other)
    request = {"context": {"site": "cnn.com"}, "top_k": 100, "models": BOTH}
    with serve(main, "--model", f"cvr={other}") as server:

        def wait_until_ranked(ads, by):
            def current():
                reply = server.client.post("/rank", json=request).json()
                versions = [each["version"] for each in reply.get("by_model", {}).values()]
                return (
                    versions == [clicks.version, by.version] and len(reply["ids"]) == len(ads.ads) and reply
                )

            ads.check_rank(request, wait_for(current), clicks, by)

        catalogue.publish(main)
        wait_until_ranked(catalogue, conversions)
        fwfm.publish(newer.path, other, canary=100)
        wait_until_ranked(catalogue, newer)
        smaller = random_catalogue(clicks, 7, seed=5)
        smaller.publish(main)
        wait_until_ranked(smaller, newer)

        (file,) = main.glob("catalogue*")
        file.write_bytes(file.read_bytes()[:-9])
        wait_for(lambda: server.metric("fwfm_catalogue_loads_total", result="failed"))
        fwfm.rollback(other)
        wait_until_ranked(smaller, conversions)
        assert "catalogue" in wait_for(lambda: server.client.get("/health/ready").json().get("problems"))[0]
