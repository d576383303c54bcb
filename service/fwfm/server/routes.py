"""Which requests are scoring requests."""

import re
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import unquote

import httptools

from fwfm.server.wire import Explain, OpenInference, Predict, TensorFlow, Wire

Route = tuple[type[Wire], str | None]  # the format, and the version if the path names one


def router(model_name: str) -> Callable[[bytes], Route | None]:
    wires: dict[str, type[Wire]] = {
        "/predict": Predict,
        "/explain": Explain,
        f"/v1/models/{model_name}:predict": TensorFlow,
        f"/v2/models/{model_name}/infer": OpenInference,
    }

    @lru_cache(64)
    def route(url: bytes) -> Route | None:
        path, version = unquote(httptools.parse_url(url).path or b""), None
        if pinned := re.fullmatch(r"(/v./models/[^/]+)/versions/([^/]+)(:predict|/infer)", path):
            path, version = pinned[1] + pinned[3], pinned[2]
        return (wires[path], version) if path in wires else None

    return route
