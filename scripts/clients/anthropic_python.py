"""Anthropic's Python SDK. The default model neither thinks nor sees, so those checks serve other models."""

import base64
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anthropic
from anthropic.types import Message

from parrot import write_actor
from serving import serving

from . import common
from .common import KEY, MODEL

GREEDY: Any = {"model": MODEL, "max_tokens": 200, "extra_body": {"temperature": 0}}
TOOL: Any = {
    "name": common.WEATHER["name"],
    "description": common.WEATHER["description"],
    "input_schema": common.WEATHER["parameters"],
}
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
STOP_SIGN = Path(__file__).parents[2] / "tests/fixtures/images/stop.jpg"


def connect(url: str, key: str = KEY) -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=url, api_key=key, max_retries=0)


def ask(content: Any) -> list[Any]:
    return [{"role": "user", "content": content}]


def reply(client: anthropic.Anthropic, streamed: bool, **request: Any) -> Message:
    if streamed:
        with client.messages.stream(**{**GREEDY, **request}) as stream:
            message = stream.get_final_message()
    else:
        message = client.messages.create(**{**GREEDY, **request})
    # The SDK does not check what it receives, unless asked.
    Message.model_validate(message.to_dict())
    return message


def text_of(message: Message) -> str:
    return "".join(block.text for block in message.content if block.type == "text")


def check_tool_loop(url: str) -> None:
    client = connect(url)
    for streamed in (True, False):
        messages = ask(common.WEATHER_QUESTION)
        asking = reply(client, streamed, messages=messages, tools=[TOOL])
        calls = [(block.id, str(block.input["city"])) for block in asking.content if block.type == "tool_use"]
        assert asking.stop_reason == "tool_use", asking
        assert [city for _, city in calls] == list(common.TEMPERATURES), asking
        results = [
            {"type": "tool_result", "tool_use_id": call, "content": common.weather_in(city)}
            for call, city in calls
        ]
        messages += [{"role": "assistant", "content": asking.content}, *ask(results)]
        answer = reply(client, streamed, messages=messages, tools=[TOOL])
        common.assert_tells_weather(text_of(answer))
        usage = answer.usage
        assert answer.stop_reason == "end_turn" and usage.cache_read_input_tokens, answer
        total = usage.input_tokens + usage.cache_read_input_tokens + (usage.cache_creation_input_tokens or 0)
        assert (
            client.messages.count_tokens(model=MODEL, messages=messages, tools=[TOOL]).input_tokens == total
        )


def check_prefill_and_stop(url: str) -> None:
    messages = [*ask("Count to ten in digits."), {"role": "assistant", "content": "1, 2, 3,"}]
    message = reply(connect(url), True, messages=messages, stop_sequences=[" 6"])
    assert (text_of(message), message.stop_reason, message.stop_sequence) == (
        " 4, 5,",
        "stop_sequence",
        " 6",
    ), message


def check_parse(url: str) -> None:
    request = {**GREEDY, "messages": ask(common.PETS_QUESTION), "output_format": common.Household}
    common.assert_adas(connect(url).messages.parse(**request).parsed_output)


def check_typed_errors(url: str) -> None:
    client, hello = connect(url), ask("Hello")
    cases: list[tuple[Callable[[], object], type[anthropic.APIStatusError], str, str]] = [
        (
            lambda: reply(client, False, messages=hello, stop_sequences=[""]),
            anthropic.BadRequestError,
            "invalid_request_error",
            "`stop_sequences`",
        ),
        (
            lambda: reply(client, True, messages=ask("a " * 40_000)),
            anthropic.BadRequestError,
            "invalid_request_error",
            "prompt is too long",
        ),
        (
            lambda: reply(client, True, messages=hello, model="other"),
            anthropic.NotFoundError,
            "not_found_error",
            MODEL,
        ),
        (
            lambda: reply(connect(url, "wrong"), False, messages=hello),
            anthropic.AuthenticationError,
            "authentication_error",
            "key",
        ),
    ]
    for call, kind, name, words in cases:
        try:
            call()
        except kind as error:
            body: Any = error.body
            assert body["error"]["type"] == name and words in body["error"]["message"], error
        else:
            raise AssertionError(f"there was no {kind.__name__} about {words}")


def check_thinking(binary: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_actor(Path(folder), {"Why?": "<think>Потому что</think>Because.", "Sure?": "Yes."})
        with serving(binary, folder, "--served-model-name", MODEL) as server:
            client, thinking = connect(server.url), {"type": "enabled", "budget_tokens": 100}
            for streamed in (True, False):
                message = reply(client, streamed, messages=ask("Why?"), thinking=thinking)
                thought = message.content[0]
                assert thought.type == "thinking" and thought.signature, message
                assert (thought.thinking, text_of(message)) == ("Потому что", "Because."), message
                messages = [*ask("Why?"), {"role": "assistant", "content": message.content}, *ask("Sure?")]
                assert text_of(reply(client, streamed, messages=messages, thinking=thinking)) == "Yes."


def check_image(binary: str) -> None:
    data = base64.b64encode(STOP_SIGN.read_bytes()).decode()
    source = {"type": "base64", "media_type": "image/jpeg", "data": data}
    image = {"type": "image", "source": source, "detail": "low"}
    messages = ask([image, {"type": "text", "text": "Which word is on the sign?"}])
    with serving(binary, VISION_MODEL) as server:
        message = reply(connect(server.url), True, messages=messages, model=VISION_MODEL, max_tokens=12)
    assert "stop" in text_of(message).lower(), message
