"""Tools that read `/openapi.json`: the document is valid, and real requests and replies fit it."""

from typing import Any

import jsonschema
import openapi_spec_validator

from . import common
from .anthropic_python import TOOL
from .common import send

ASK = [{"role": "user", "content": common.WEATHER_QUESTION}]
REPORTS = {"return_token_ids": True, "prompt_logprobs": 0, "stop": " is", "max_tokens": 4}
STREAMED: list[tuple[str, Any]] = [
    ("/v1/completions", {"prompt": [[791, 2362]], "echo": True, "logprobs": 1, **REPORTS}),
    ("/v1/chat/completions", {"messages": ASK, "logprobs": True, "top_logprobs": 1, **REPORTS}),
    ("/v1/chat/completions", {"messages": ASK, "tools": [common.WEATHER_TOOL], "max_tokens": 20, "top_k": 1}),
    ("/v1/responses", {"input": "Hello", "max_output_tokens": 2, "text": {"format": {"type": "text"}}}),
    (
        "/v1/responses",
        {"input": ASK, "tools": [{"type": "function", **common.WEATHER}], "max_tokens": 20, "top_k": 1},
    ),
    ("/v1/responses", {"input": "Hello", "max_output_tokens": 2, "top_logprobs": 1}),
    (
        "/v1/responses",
        {
            "input": ASK,
            "tools": [{"type": "custom", "name": "run"}],
            "tool_choice": "required",
            "max_tokens": 20,
        },
    ),
    ("/v1/completions", {"prompt": "a", "max_tokens": 1, "return_progress": True}),
    ("/v1/messages", {"messages": ASK, "system": "Be brief.", "max_tokens": 2}),
    ("/v1/messages", {"messages": ASK, "tools": [TOOL], "max_tokens": 20, "top_k": 1}),
]
QUESTIONS = {
    "is_blue": {"type": "noul"},
    "colour": {
        "type": "choice",
        "instructions": "Which is it?",
        "criteria": {"red": None, "blue": "or azure"},
    },
    "weather": {"type": "score", "criteria": ["bad", "good"]},
}
OTHERS: list[tuple[str, Any]] = [
    ("/v1/messages/count_tokens", {"messages": ASK}),
    ("/tokenize", {"messages": ASK, "return_token_strs": True}),
    ("/detokenize", {"tokens": [791]}),
    ("/v1/embeddings", {"model": common.EMBEDDER, "input": ["a", "b"], "truncate": True}),
    ("/v1/embeddings", {"model": common.EMBEDDER, "input": [101, 102], "encoding_format": "base64"}),
    ("/v1/rerank", {"model": common.RERANKER, "query": "a", "documents": ["a", {"text": "b"}]}),
    ("/v1/systemone", {"state": {"sky": "blue"}, "questions": QUESTIONS}),
    ("/v1/models", None),
    ("/version", None),
]


def check_document(url: str) -> None:
    [document], _ = send(f"{url}/openapi.json")
    openapi_spec_validator.validate(document)

    def validate(value: Any, content: Any) -> None:
        jsonschema.validate(value, {**content["schema"], "components": document["components"]})

    for path, body in [*STREAMED, *((path, {**body, "stream": True}) for path, body in STREAMED), *OTHERS]:
        operation = document["paths"][path]["post" if body else "get"]
        if body:
            validate(body, operation["requestBody"]["content"]["application/json"])
        media_type = "text/event-stream" if body and "stream" in body else "application/json"
        for reply in send(url + path, body)[0]:
            validate(reply, operation["responses"]["200"]["content"][media_type])
