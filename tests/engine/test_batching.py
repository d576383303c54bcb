"""Time slices, shared runs, and the quick ways to decode and score."""

import json

import pytest

import fwfm
from fwfm.engine.batcher import MOST_IN_STEP
from fwfm.protocols.predict import Predict, Rank
from support.catalogues import random_catalogue

BODY = {"instances": [{"ad": 1}]}


def test_the_event_loop_gets_a_turn_every_millisecond(bench):
    bench.seconds_per_encoding = 0.0003
    for _ in range(20):
        bench.send(BODY)
    bench.turn()
    assert len(bench.replies) == 4
    assert bench.finish() == 4


def test_waiting_requests_share_a_run_and_a_lone_one_does_not_wait(bench):
    for _ in range(7):
        bench.send(BODY)
    bench.turn()
    assert (len(bench.replies), list(map(len, bench.runs))) == (7, [7])
    lone = bench.send(BODY)
    bench.turn()
    assert lone[0].content == bench.replies[0].content


def test_an_auctions_context_is_computed_once(bench, bundle):
    bench.ask({"context": {"site": "nba.com"}, "instances": bundle.rows(50, names=["ad"])})
    ((encoded,),) = bench.runs
    assert (encoded.ids.shape, len(encoded.context)) == ((50, 1), 1)


def test_the_usual_keys_are_learned_and_learned_again(bench, bundle, monkeypatch):
    codec = bench.registry.default.live.codecs[Predict]
    for names in (["ad", "site"], ["gender"]):
        for _ in range(40):
            bench.ask({"instances": bundle.rows(3, names=names)})
        assert codec.learned.names == tuple(names)
    monkeypatch.setattr(codec, "_decode_dicts", None)
    assert bench.ask({"instances": [{"gender": "m"}]}).status == 200


def test_a_fault_in_scoring_answers_every_request_of_its_run(bench, monkeypatch):
    monkeypatch.setattr(bench.registry.default.live.model, "score", lambda batch: 1 / 0)
    replies = [bench.send(BODY) for _ in range(3)]
    bench.finish()
    assert [reply.status for (reply,) in replies] == [500] * 3
    assert "division" not in json.loads(replies[0][0].content)["detail"]
    assert bench.engine.memory.held == 0


@pytest.mark.parametrize(("top_k", "replies"), [(1, MOST_IN_STEP), (5000, 20)])
def test_only_brief_auctions_keep_in_step_and_only_so_many(bench_for, bundle, tmp_path, top_k, replies):
    fwfm.publish(bundle.path, tmp_path)
    random_catalogue(bundle, 10).publish(tmp_path)
    bench = bench_for(tmp_path)
    for _ in range(20):
        bench.send({"top_k": top_k}, Rank)
    bench.turn()
    assert [reply.status for reply in bench.replies] == [200] * replies
