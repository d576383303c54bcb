"""mosec around the textbook model or fwfm's. `--batch 1` turns its batching off."""

import argparse
import os
from typing import Any

import mosec
import numpy as np
import orjson
from numpy.typing import NDArray

from benchmarks.apps.held_ads import HeldAds
from benchmarks.apps.textbook import Body, Textbook, split


class Wrapped:
    """`fwfm.load(...).predict` in place of the textbook model."""

    def __init__(self, bundle: str, folder: str | None) -> None:
        import fwfm  # here, so that the other mosec servers do not pay for it in memory

        self.model = fwfm.load(bundle)
        if folder:
            self.auctioneer = fwfm.load_catalogue(folder)

    def answer(self, bodies: list[Body]) -> list[Body]:
        ask = self.auctioneer.predict if "ids" in bodies[0] else self.auctioneer.rank
        return [ask(**body) for body in bodies]

    def predict(self, bodies: list[Body]) -> list[NDArray[np.float32]]:
        if all(body.keys() == {"instances"} and len(body["instances"]) == 1 for body in bodies):
            return split(self.model.predict([body["instances"][0] for body in bodies]), [1] * len(bodies))
        return [
            self.model.predict(body.get("columns") or body["instances"], body.get("context"))
            for body in bodies
        ]


class Worker(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        args = arguments()
        self.model: Wrapped | Textbook
        self.ads: Wrapped | HeldAds
        if args.fwfm:
            self.model = self.ads = Wrapped(args.model, args.ads)
        else:
            self.model = Textbook(args.model)
            if args.ads:
                self.ads = HeldAds(self.model, args.ads)
        self.batching = args.batch > 1

    def deserialize(self, data: bytes) -> Any:
        return orjson.loads(data)

    def forward(self, data: Any) -> Any:
        return self._replies(data) if self.batching else self._replies([data])[0]

    def _replies(self, bodies: list[Body]) -> list[Body]:
        """A run sends one kind of request, so the first speaks for the batch."""
        if "ids" in bodies[0] or "top_k" in bodies[0]:
            return self.ads.answer(bodies)
        return [{"predictions": scores} for scores in self.model.predict(bodies)]

    def serialize(self, data: Body) -> bytes:
        return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("port")
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--fwfm", action="store_true")
    parser.add_argument("--ads", help="a catalogue: its CSV file or, with --fwfm, its model folder")
    return parser.parse_args()


if __name__ == "__main__":
    args = arguments()
    os.environ.update(MOSEC_ADDRESS="127.0.0.1", MOSEC_PORT=args.port, MOSEC_LOG_LEVEL="warning")
    os.environ.update(MOSEC_TIMEOUT="10000")  # ms; 16 waiting rankings come close to its default
    server = mosec.Server()
    server.append_worker(Worker, max_batch_size=args.batch, max_wait_time=1, route=["/predict", "/rank"])
    server.run()
