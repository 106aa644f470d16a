"""Embeddings and rerank report no cached tokens, so the engine's own counter is the witness."""

import re
import secrets

import openai
import pytest

from tenancy_gateway import routes
from tests.gateway.rig import MODEL, local_session
from tests.support.engines import real_engine, simulated_engine


@pytest.fixture(
    scope="module", params=["simulated", pytest.param("real", marks=[pytest.mark.real_engine, pytest.mark.exhaustive])]
)
def engine(request):
    if request.param == "simulated":
        with simulated_engine("--runner=pooling") as engine:
            yield engine
        return
    with real_engine("--runner=pooling", "--convert=embed", f"--served-model-name={MODEL}") as engine:
        yield engine


def cache_hits(engine):
    with local_session() as session:
        metrics = session.get(f"{engine.url}/metrics", timeout=30).text
    return float(re.search(r"^vllm:prefix_cache_hits_total\S* (\S+)", metrics, re.MULTILINE)[1])


def embed(gateway, key, model, text):
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=key)
    assert client.embeddings.create(model=model, input=text).data[0].embedding


def rerank(gateway, key, model, text):
    assert gateway.post(routes.RERANK, key, {"model": model, "query": text, "documents": ["a"]}).json()["results"]


@pytest.mark.parametrize("send", [embed, rerank])
def test_a_repeat_hits_the_cache_and_a_neighbours_copy_does_not(rig, gateway, engine, send):
    pool = rig.add_pool(engine.url)
    first, neighbour = (rig.add_tenant(pool, model=engine.model) for _ in range(2))
    rig.apply()
    text = f"{secrets.token_hex(8)} " + "The quick brown fox jumps over the lazy dog. " * 28

    hits = []
    for tenant in (first, first, neighbour):
        before = cache_hits(engine)
        send(gateway, tenant.key, engine.model, text)
        hits.append(cache_hits(engine) > before)

    assert hits == [False, True, False]
    assert all(record.input_tokens > 128 and record.output_tokens == 0 for record in gateway.records(first))
