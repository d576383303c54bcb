"""FastAPI with pydantic models, as tutorials write it."""

import sys

from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.apps.empty import serve
from benchmarks.apps.textbook import Textbook


class Request(BaseModel):
    context: dict[str, str | None] | None = None
    instances: list[dict[str, str | None]] | None = None
    columns: dict[str, list[str | None]] | None = None


class Reply(BaseModel):
    predictions: list[float]


if __name__ == "__main__":
    app, model = FastAPI(), Textbook(sys.argv[1])

    @app.post("/predict")
    async def predict(request: Request) -> Reply:  # async, which spares it the thread pool
        return Reply(predictions=model.predict([vars(request)])[0].tolist())

    serve(app)
