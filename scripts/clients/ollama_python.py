"""Ollama's Python SDK."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

import ollama

from serving import serving

from . import common
from .anthropic_python import STOP_SIGN, VISION_MODEL
from .common import KEY, MODEL

GREEDY = {"temperature": 0, "num_predict": 200}
CAPITAL = "What is the capital of France? Answer in one word."


def connect(url: str, key: str = KEY) -> ollama.Client:
    return ollama.Client(host=url, headers={"Authorization": f"Bearer {key}"})


def ask(content: str, **more: Any) -> list[Any]:
    return [{"role": "user", "content": content, **more}]


def reply(client: ollama.Client, streamed: bool, **request: Any) -> ollama.ChatResponse:
    """A stream is joined into its last chunk."""
    request = {"model": f"{MODEL}:latest", "options": GREEDY, **request}
    if not streamed:
        return client.chat(stream=False, **request)
    *chunks, last = client.chat(stream=True, **request)
    assert last.done and chunks and not any(chunk.done for chunk in chunks), chunks
    last.message.content = "".join(chunk.message.content or "" for chunk in chunks)
    last.message.tool_calls = [call for chunk in chunks for call in chunk.message.tool_calls or []] or None
    return last


def check_chat(url: str) -> None:
    whole, streamed = (reply(connect(url), streamed, messages=ask(CAPITAL)) for streamed in (False, True))
    assert "Paris" in str(whole.message.content) and whole.done_reason == "stop", whole
    assert (streamed.message, streamed.eval_count) == (whole.message, whole.eval_count), streamed
    [theirs], _ = common.send(f"{url}/v1/chat/completions", {"messages": ask(CAPITAL), "temperature": 0})
    counts = (theirs["usage"]["prompt_tokens"], theirs["usage"]["completion_tokens"])
    assert (whole.prompt_eval_count, whole.eval_count) == counts, whole
    assert whole.prompt_eval_duration and whole.eval_duration and whole.total_duration, whole
    assert whole.prompt_eval_duration + whole.eval_duration < whole.total_duration, whole


def get_temperature(city: str) -> str:
    """The current temperature in a city, in degrees Celsius

    Args:
        city: The name of the city
    """
    return common.weather_in(city)


def check_tool_loop(url: str) -> None:
    """The SDK describes the function itself, and drops the calls' ids."""
    client = connect(url)
    for streamed in (True, False):
        messages = ask(common.WEATHER_QUESTION)
        asking = reply(client, streamed, messages=messages, tools=[get_temperature]).message
        calls = [call.function for call in asking.tool_calls or []]
        assert [call.arguments for call in calls] == [{"city": city} for city in common.TEMPERATURES], asking
        messages.append(asking)
        messages += [
            {"role": "tool", "tool_name": call.name, "content": get_temperature(**call.arguments)}
            for call in calls
        ]
        answer = reply(client, streamed, messages=messages, tools=[get_temperature])
        common.assert_tells_weather(answer.message.content)


def check_format(url: str) -> None:
    client, messages = connect(url), ask(common.PETS_QUESTION)
    for streamed in (True, False):
        answer = reply(client, streamed, messages=messages, format=common.Household.model_json_schema())
        common.assert_adas(common.Household.model_validate_json(answer.message.content or ""))
    loose = reply(client, True, messages=messages, format="json").message.content or ""
    assert isinstance(json.loads(loose), dict) and "Miso" in loose and "Rex" in loose, loose


def check_own_controls(url: str) -> None:
    options = {**GREEDY, "structured_outputs": {"choice": ["It is Paris!", "It is Rome!"]}}
    answer = reply(connect(url), False, messages=ask(CAPITAL), options=options)
    assert answer.message.content == "It is Paris!", answer


def check_generate(url: str) -> None:
    client = connect(url)
    chunks = client.generate(MODEL, CAPITAL, system="Be brief.", options=GREEDY, stream=True)
    assert "Paris" in "".join(chunk.response or "" for chunk in chunks)
    options = {**GREEDY, "stop": ["6"]}
    raw = client.generate(MODEL, "1, 2, 3,", raw=True, options=options, logprobs=True, top_logprobs=2)
    assert raw.response == " 4, 5, " and raw.logprobs, raw
    assert "".join(entry.token for entry in raw.logprobs) == " 4, 5, 6", raw
    assert all(entry.top_logprobs and entry.top_logprobs[0].token == entry.token for entry in raw.logprobs)
    options = {**GREEDY, "stop": ["\n"]}
    gap = client.generate(MODEL, "def add(a, b):\n    return", "\n\nprint(add(1, 2))\n", options=options)
    assert (gap.response or "").replace(" ", "") == "a+b", gap


def check_async(url: str) -> None:
    async def streamed() -> str:
        client = ollama.AsyncClient(host=url, headers={"Authorization": f"Bearer {KEY}"})
        chunks = await client.chat(MODEL, ask(CAPITAL), options=GREEDY, stream=True)
        return "".join([chunk.message.content or "" async for chunk in chunks])

    assert asyncio.run(streamed()) == reply(connect(url), False, messages=ask(CAPITAL)).message.content


def check_models(url: str) -> None:
    """A model that was unloaded is still offered, and gives the same seeded reply."""
    client, name = connect(url), f"{MODEL}:latest"
    seeded = {"messages": ask("Écris un poème sur 東京."), "options": {"seed": 1, "num_predict": 24}}
    before = reply(client, False, **seeded)
    assert name in [model.model for model in client.ps().models]
    assert client.generate(MODEL, keep_alive=0).done_reason == "unload"
    assert name not in [model.model for model in client.ps().models]
    assert name in [model.model for model in client.list().models]
    shown = client.show(name)
    assert shown.capabilities == ["completion", "tools", "insert"], shown
    assert shown.details and shown.details.parameter_size == "352M", shown
    assert client.pull(name).status == "success"
    after = reply(client, False, **seeded)
    assert after.message == before.message and after.load_duration and not before.load_duration, after


def check_errors(url: str) -> None:
    client, hello = connect(url), ask("Hello")
    cases: list[tuple[Callable[[], object], int, str]] = [
        (lambda: reply(client, True, messages=hello, options={"top_p": 2}), 400, "`options.top_p`"),
        (lambda: reply(client, True, messages=ask("a " * 40_000)), 400, "context length"),
        (lambda: reply(client, False, messages=hello, model="llama3.2"), 404, "it has ibm-granite/"),
        (lambda: reply(connect(url, "wrong"), False, messages=hello), 401, "key"),
    ]
    for call, status, words in cases:
        try:
            call()
        except ollama.ResponseError as error:
            assert error.status_code == status and words in error.error, error
        else:
            raise AssertionError(f"there was no error about {words}")


def check_image(binary: str) -> None:
    messages = ask("Which word is on the sign?", images=[STOP_SIGN])
    with serving(binary, VISION_MODEL) as server:
        options = {**GREEDY, "num_predict": 12}
        answer = reply(connect(server.url), True, messages=messages, model=VISION_MODEL, options=options)
    assert "stop" in str(answer.message.content).lower(), answer
