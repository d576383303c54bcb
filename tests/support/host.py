"""Somebody else's program, which serves `fwfm.create_app(PATH)` on PORT."""

import logging
import sys

import uvicorn

import fwfm
from fwfm.process.logs import JsonFormatter

path, port = sys.argv[1:]
handler = logging.StreamHandler()
handler.setFormatter(JsonFormatter())
logging.basicConfig(handlers=[handler])
app = fwfm.create_app(path)


@app.middleware("http")
async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["x-seen"] = "yes"
    return response


uvicorn.run(app, host="127.0.0.1", port=int(port), log_config=None)
