"""The model code that every peer runs: a dict vocabulary and the textbook ONNX graph."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Body = dict[str, Any]


class Textbook:
    def __init__(self, folder: str) -> None:
        self.fields: list[tuple[str, dict[Any, int], int]] = []  # name, row of each value, NULL row
        null = 0
        for name, values in json.loads(Path(folder, "vocabulary.json").read_bytes()).items():
            self.fields.append((name, {value: row for row, value in enumerate(values, null + 1)}, null))
            null += len(values) + 1
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(Path(folder, "textbook.onnx"), options)

    def predict(self, bodies: list[Body]) -> list[NDArray[np.float32]]:
        """Score a batch of requests in one run of the graph."""
        ids = [self._encode(body) for body in bodies]
        (scores,) = self.session.run(None, {"ids": ids[0] if len(ids) == 1 else np.concatenate(ids)})
        return split(scores, [len(rows) for rows in ids])

    def _encode(self, body: Body) -> NDArray[np.int64]:
        context = body.get("context")
        own = [field for field in self.fields if field[0] not in context] if context else self.fields
        if columns := body.get("columns"):
            ids = np.array([[rows.get(value, null) for value in columns[name]] for name, rows, null in own]).T
        else:
            flat = [rows.get(row.get(name), null) for row in body["instances"] for name, rows, null in own]
            ids = np.array(flat, np.int64).reshape(-1, len(own))
        if not context:
            return ids
        merged = np.empty((len(ids), len(self.fields)), np.int64)
        merged[:] = [rows.get(context.get(name), null) for name, rows, null in self.fields]
        merged[:, [name not in context for name, _, _ in self.fields]] = ids
        return merged


def split(scores: NDArray[np.float32], lengths: list[int]) -> list[NDArray[np.float32]]:
    parts, start = [], 0
    for length in lengths:  # several times quicker than np.split
        parts.append(scores[start : start + length])
        start += length
    return parts
