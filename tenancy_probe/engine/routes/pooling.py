"""Embeddings and reranking, by hashed bags of tokens: texts that share words come out close."""

import base64
import math
import struct
from typing import Annotated, Literal

import msgspec
from aiohttp import web

from tenancy_probe.engine import fake_model
from tenancy_probe.engine.core import ENGINE, Engine, Run
from tenancy_probe.engine.wire import Body, Json, nulls, read_body, reply

DIMENSIONS = 64
routes = web.RouteTableDef()

Texts = Annotated[list[str], msgspec.Meta(min_length=1)]


class EmbeddingBody(Body, kw_only=True):
    input: str | Texts
    encoding_format: Literal["float", "base64"] = "float"


class RerankBody(Body, kw_only=True):
    query: str
    documents: Texts
    top_n: Annotated[int, msgspec.Meta(ge=0)] = 0


@routes.post("/v1/embeddings")
async def embed(request: web.Request) -> web.Response:
    engine = request[ENGINE]
    body = await read_body(request, EmbeddingBody, engine.options)
    texts = [body.input] if isinstance(body.input, str) else body.input
    run, usage = await _prefill(engine, request.path, body, texts)
    data = [
        {"index": index, "object": "embedding", "embedding": _encode(_vector(text), body.encoding_format)}
        for index, text in enumerate(texts)
    ]
    usage |= {"completion_tokens": 0} | nulls("prompt_tokens_details", "completion_tokens_details")
    head = {"id": f"embd-{run.id}", "object": "list", "created": run.created, "model": run.model}
    return reply(head | {"data": data, "usage": usage})


@routes.post("/v1/rerank")
async def rerank(request: web.Request) -> web.Response:
    engine = request[ENGINE]
    body = await read_body(request, RerankBody, engine.options)
    run, usage = await _prefill(engine, request.path, body, [f"{body.query} {d}" for d in body.documents])
    query = _vector(body.query)
    results: list[Json] = [
        {
            "index": index,
            "document": {"text": text, "multi_modal": None},
            "relevance_score": sum(a * b for a, b in zip(query, _vector(text), strict=True)),
        }
        for index, text in enumerate(body.documents)
    ]
    results.sort(key=lambda result: result["relevance_score"], reverse=True)
    best = results[: body.top_n or None]
    return reply({"id": f"score-{run.id}", "model": run.model, "usage": usage, "results": best})


async def _prefill(engine: Engine, route: str, body: Body, texts: list[str]) -> tuple[Run, Json]:
    runs = [engine.admit(route, body, fake_model.encode(text), answer=[], max_tokens=0) for text in texts]
    for run in runs:
        await run.complete()
    total = sum(run.prompt_tokens for run in runs)
    return runs[0], {"prompt_tokens": total, "total_tokens": total}


def _vector(text: str) -> list[float]:
    counts = [0] * DIMENSIONS
    for token in fake_model.encode(f" {text.lower()}"):
        counts[token % DIMENSIONS] += 1
    length = math.hypot(*counts)
    return [count / length for count in counts]


def _encode(vector: list[float], encoding: str) -> list[float] | str:
    if encoding == "float":
        return vector
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
