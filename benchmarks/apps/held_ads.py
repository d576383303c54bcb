"""A catalogue for the peers: the ads' rows are looked up once, and go through the textbook graph."""

import csv
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.apps.textbook import Body, Textbook, split

ROWS_PER_RUN = 500  # keeps the graph's arrays in the processor's cache


class HeldAds:
    """Answers `ids` and rankings, with the catalogue's bids. It has no filters, and checks nothing."""

    def __init__(self, model: Textbook, path: str) -> None:
        with Path(path).open(newline="") as file:
            ads = list(csv.DictReader(file))
        self.model = model
        self.keys = [ad["id"] for ad in ads]
        self.places = {key: place for place, key in enumerate(self.keys)}
        self.bids = np.array([float(ad["bid"]) for ad in ads])
        self.is_own = np.array([name in ads[0] for name, _, _ in model.fields])
        self.ids = np.array(
            [[rows.get(ad.get(name), null) for name, rows, null in model.fields] for ad in ads]
        )

    def answer(self, bodies: list[Body]) -> list[Body]:
        if "ids" not in bodies[0]:
            return [self._rank(body) for body in bodies]
        places = [np.array([self.places[key] for key in body["ids"]]) for body in bodies]
        ids = [self._merged(body, self.ids[each]) for body, each in zip(bodies, places, strict=True)]
        scores = split(self._score(np.concatenate(ids)), list(map(len, ids)))
        return [
            {"predictions": predictions, "values": predictions * self.bids[each]}
            for predictions, each in zip(scores, places, strict=True)
        ]

    def _rank(self, body: Body) -> Body:
        ids = self._merged(body, self.ids)
        parts = [self._score(ids[first : first + ROWS_PER_RUN]) for first in range(0, len(ids), ROWS_PER_RUN)]
        predictions = np.concatenate(parts)
        values = predictions * self.bids
        top = np.argpartition(-values, body["top_k"])[: body["top_k"]]
        top = top[np.argsort(-values[top])]
        return {"ids": [self.keys[ad] for ad in top], "predictions": predictions[top], "values": values[top]}

    def _merged(self, body: Body, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        context = body["context"]
        return np.where(
            self.is_own, ids, [rows.get(context.get(name), null) for name, rows, null in self.model.fields]
        )

    def _score(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        scores: NDArray[np.float32] = self.model.session.run(None, {"ids": ids})[0]
        return scores
