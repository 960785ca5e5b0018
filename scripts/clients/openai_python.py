"""The OpenAI Python SDK."""

import json
import re
from collections.abc import Callable
from typing import Any

import openai
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import Response

from . import common
from .common import KEY, MODEL

GREEDY: Any = {"model": MODEL, "temperature": 0}


def connect(url: str, key: str = KEY) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


def reply(client: openai.OpenAI, streamed: bool, **request: Any) -> ChatCompletionMessage:
    if not streamed:
        message: ChatCompletionMessage = (
            client.chat.completions.create(**GREEDY, **request).choices[0].message
        )
        return message
    with client.chat.completions.stream(**GREEDY, **request) as stream:
        return stream.get_final_completion().choices[0].message


def respond(client: openai.OpenAI, streamed: bool, **request: Any) -> Response:
    if not streamed:
        response: Response = client.responses.create(**GREEDY, **request)
        return response
    with client.responses.stream(**GREEDY, **request) as stream:
        return stream.get_final_response()


def check_text(url: str) -> None:
    client = connect(url)
    assert [model.id for model in client.models.list()] == [MODEL, common.EMBEDDER, common.RERANKER]
    request = {**GREEDY, "prompt": "The capital of France is", "max_tokens": 8}
    text = client.completions.create(**request).choices[0].text
    assert "Paris" in text, text
    chunks = client.completions.create(**request, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == text
    messages = [{"role": "user", "content": "Say hello."}]
    greetings = {reply(client, streamed, messages=messages).content for streamed in (False, True)}
    greetings |= {respond(client, streamed, input="Say hello.").output_text for streamed in (False, True)}
    assert len(greetings) == 1 and "Hello" in str(greetings), greetings


def check_typed_errors(url: str) -> None:
    client = connect(url)
    cases: list[tuple[Callable[[], object], type[openai.APIError], str | None]] = [
        (
            lambda: client.completions.create(model=MODEL, prompt="a", top_p=2),
            openai.BadRequestError,
            "top_p",
        ),
        (lambda: client.completions.create(model="other", prompt="a"), openai.NotFoundError, "model"),
        (lambda: connect(url, "wrong").models.list(), openai.AuthenticationError, None),
        (lambda: respond(client, True, input="a", background=True), openai.BadRequestError, "background"),
    ]
    for call, kind, param in cases:
        try:
            call()
        except kind as error:
            assert error.param == param, error
        else:
            raise AssertionError(f"there was no {kind.__name__} about {param}")


def check_tool_loop(url: str) -> None:
    client, tools = connect(url), [common.WEATHER_TOOL]
    for streamed in (False, True):
        messages: list[Any] = [{"role": "user", "content": common.WEATHER_QUESTION}]
        messages.append(asking := reply(client, streamed, messages=messages, tools=tools))
        cities = []
        for call in asking.tool_calls or []:
            assert call.type == "function"
            cities.append(city := json.loads(call.function.arguments)["city"])
            messages.append({"role": "tool", "tool_call_id": call.id, "content": common.weather_in(city)})
        assert cities == list(common.TEMPERATURES), asking
        common.assert_tells_weather(reply(client, streamed, messages=messages, tools=tools).content)


def check_tool_loop_with_responses(url: str) -> None:
    client, tools = connect(url), [{"type": "function", **common.WEATHER}]
    items: list[Any] = [{"role": "user", "content": common.WEATHER_QUESTION}]
    calls = [
        item
        for item in respond(client, True, input=items, tools=tools).output
        if item.type == "function_call"
    ]
    cities = [json.loads(call.arguments)["city"] for call in calls]
    assert cities == list(common.TEMPERATURES), calls
    items += calls
    for call, city in zip(calls, cities, strict=True):
        items.append(
            {"type": "function_call_output", "call_id": call.call_id, "output": common.weather_in(city)}
        )
    answer = respond(client, False, input=items, tools=tools)
    # The SDK does not check what it receives, unless asked.
    common.assert_tells_weather(Response.model_validate(answer.to_dict()).output_text)


def check_custom_tool_and_logprobs_with_responses(url: str) -> None:
    client = connect(url)
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "時:" /[0-9]{2}/ "\\n"'}
    alarm = {"type": "custom", "name": "set_alarm", "description": "Sets an alarm", "format": grammar}
    tools = [{"type": "namespace", "name": "clock", "description": "", "tools": [alarm]}]
    for streamed in (False, True):
        answer = respond(client, streamed, input="Wake me at 11.", tools=tools, tool_choice="required")
        call = Response.model_validate(answer.to_dict()).output[0]
        assert call.type == "custom_tool_call" and (call.namespace, call.name) == ("clock", "set_alarm"), call
        assert re.fullmatch(r"時:\d\d\n", call.input), call
    answer = respond(client, False, input="Say hello.", top_logprobs=2)
    message = Response.model_validate(answer.to_dict()).output[0]
    assert message.type == "message" and message.content[0].type == "output_text", message
    assert "".join(entry.token for entry in message.content[0].logprobs or []) == answer.output_text, message


def check_parse(url: str) -> None:
    client, messages = connect(url), [{"role": "user", "content": common.PETS_QUESTION}]
    request = {**GREEDY, "messages": messages, "response_format": common.Household}
    common.assert_adas(client.chat.completions.parse(**request).choices[0].message.parsed)
    response = client.responses.parse(**GREEDY, input=common.PETS_QUESTION, text_format=common.Household)
    common.assert_adas(response.output_parsed)
