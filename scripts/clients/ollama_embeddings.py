"""The embeddings of Ollama's Python SDK."""

import math

import ollama

from . import common
from .common import EMBEDDER, MODEL
from .ollama_python import connect

TEXTS = [
    "When do owls hunt?",
    "Owls look for mice at night.",
    "Le pain a besoin de levure.",
    "图书馆每周一闭馆。",
]


def check_embed(url: str) -> None:
    client = connect(url)
    reply = client.embed(f"{EMBEDDER}:latest", TEXTS, keep_alive="1h", options={"num_ctx": 256})
    [theirs], _ = common.send(f"{url}/v1/embeddings", {"model": EMBEDDER, "input": TEXTS})
    assert reply.embeddings == [item["embedding"] for item in theirs["data"]]
    assert reply.prompt_eval_count == theirs["usage"]["prompt_tokens"] and reply.total_duration, reply
    question, answer, *others = reply.embeddings
    assert all(math.dist(question, answer) < math.dist(question, other) for other in others)

    [short] = client.embed(EMBEDDER, TEXTS[0], dimensions=64).embeddings
    assert len(short) == 64 and math.isclose(math.hypot(*short), 1, abs_tol=1e-6), short
    older = client.embeddings(EMBEDDER, TEXTS[0]).embedding
    length = math.hypot(*older)
    assert length > 2 and math.dist([number / length for number in older], question) < 1e-6, length


def check_limits(url: str) -> None:
    client, texts = connect(url), ["owl", "owl " * 300]
    assert client.embed(EMBEDDER, texts).prompt_eval_count == 3 + 256
    for model, words in [(EMBEDDER, "`input[1]`: has 302 tokens"), (MODEL, "is a model for generating text")]:
        try:
            client.embed(model, texts, truncate=False)
        except ollama.ResponseError as error:
            assert error.status_code == 400 and words in error.error, error
        else:
            raise AssertionError(f"there was no error about {words}")
