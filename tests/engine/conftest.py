"""An engine with a real model, whose clock and event loop are the test's own."""

import json
from collections import deque
from contextlib import ExitStack, closing

import pytest

from fwfm.engine.engine import Engine
from fwfm.engine.job import Job, Message
from fwfm.engine.loader import Loader
from fwfm.engine.registry import Registry
from fwfm.engine.shared import SharedServer
from fwfm.protocols import CODECS
from fwfm.protocols.predict import Predict
from fwfm.settings import Settings


class Bench:
    """Time passes only when a test says so, and by `seconds_per_encoding`."""

    def __init__(self, settings):
        self.shared = SharedServer(1, settings.paths)
        self.loader = Loader(settings, self.shared)
        self.registry = Registry(settings, CODECS, self.shared, 0)
        self.now, self.seconds_per_encoding = 1000.0, 0.0
        self.callbacks, self.replies, self.runs = deque(), [], []
        self.engine = Engine(self.registry, self.callbacks.append, lambda: self.now)
        model = self.registry.default.live.model
        encode, score = model.encode, model.score

        def timed_encode(*arguments):
            self.now += self.seconds_per_encoding
            return encode(*arguments)

        def noted_score(batch):
            self.runs.append(batch)
            return score(batch)

        model.encode, model.score = timed_encode, noted_score

    def send(self, body, codec=Predict, json_size=None, unread=0.0, **options):
        """Gives a list that will hold the reply."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        reply = []

        def deliver(answer):
            reply.append(answer)
            self.replies.append(answer)

        job = Job(codec, "fwfm", None, deliver, self.now, Message(b"", json_size), len(content), **options)
        self.engine.admit(job, self.now)
        self.engine.receive(job, content)
        self.engine.submit(job, unread)
        return reply

    def turn(self):
        self.callbacks.popleft()()

    def finish(self):
        """Gives the number of turns that it took."""
        turns = 0
        while self.callbacks:
            self.turn()
            turns += 1
        return turns

    def ask(self, body, **options):
        reply = self.send(body, **options)
        self.finish()
        return reply[0]

    def settle(self):
        """Let the loader and the registry catch up. Gives the live version."""
        for _ in range(3):
            self.loader.poll()
            self.registry.follow()
            self.shared.beat(0)
        return self.registry.default.live.name

    def close(self):
        self.loader.close()


@pytest.fixture
def bench_for(bundle):
    with ExitStack() as stack:
        yield lambda path=bundle.path, **options: stack.enter_context(
            closing(Bench(Settings(path, **options)))
        )


@pytest.fixture
def bench(bench_for):
    return bench_for()
