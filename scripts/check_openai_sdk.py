"""Drives the default model with the OpenAI Python SDK: text, streams, a tool loop and parsing.

python scripts/check_openai_sdk.py target/release/sconce
"""

import enum
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import openai
import pydantic
from openai.types.chat import ChatCompletionMessage

MODEL = "ibm-granite/granite-4.0-350m"
TEMPERATURES = {"Oslo": 3, "Madrid": 27}
WEATHER: Any = {
    "type": "function",
    "function": {
        "name": "get_temperature",
        "description": "The current temperature in a city, in degrees Celsius",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


class Kind(enum.StrEnum):
    CAT = "cat"
    DOG = "dog"


class Pet(pydantic.BaseModel):
    name: str
    kind: Kind
    age: int | None


class Household(pydantic.BaseModel):
    owner: str
    pets: list[Pet]


@contextmanager
def server(binary: str) -> Iterator[openai.OpenAI]:
    with subprocess.Popen([binary, "serve", "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr or []:
                print(line, end="")
                if " serving " in line:
                    yield openai.OpenAI(base_url=f"{line.split()[-1]}/v1", api_key="none", max_retries=0)
                    return
            raise RuntimeError("the server did not start")
        finally:
            process.kill()


def reply(client: openai.OpenAI, streamed: bool, **request: Any) -> ChatCompletionMessage:
    if not streamed:
        message: ChatCompletionMessage = (
            client.chat.completions.create(model=MODEL, temperature=0, **request).choices[0].message
        )
        return message
    with client.chat.completions.stream(model=MODEL, temperature=0, **request) as stream:
        return stream.get_final_completion().choices[0].message


def check_text(client: openai.OpenAI) -> None:
    assert [model.id for model in client.models.list()] == [MODEL]
    request: Any = {"model": MODEL, "prompt": "The capital of France is", "max_tokens": 8, "temperature": 0}
    text = client.completions.create(**request).choices[0].text
    assert "Paris" in text, text
    assert (
        "".join(chunk.choices[0].text for chunk in client.completions.create(**request, stream=True)) == text
    )
    messages = [{"role": "user", "content": "Say hello."}]
    assert reply(client, False, messages=messages).content == reply(client, True, messages=messages).content


def check_errors(client: openai.OpenAI) -> None:
    try:
        client.completions.create(model=MODEL, prompt="a", top_p=2)
    except openai.BadRequestError as error:
        assert error.param == "top_p"
    else:
        raise AssertionError("top_p 2 was accepted")


def check_tool_loop(client: openai.OpenAI) -> None:
    for streamed in (False, True):
        messages: list[Any] = [{"role": "user", "content": "How warm is it in Oslo and in Madrid right now?"}]
        messages.append(asking := reply(client, streamed, messages=messages, tools=[WEATHER]))
        cities = []
        for call in asking.tool_calls or []:
            assert call.type == "function"
            cities.append(city := json.loads(call.function.arguments)["city"])
            result = json.dumps({"city": city, "celsius": TEMPERATURES[city]})
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        assert cities == list(TEMPERATURES), asking
        answer = reply(client, streamed, messages=messages, tools=[WEATHER]).content or ""
        assert all(str(degrees) in answer for degrees in TEMPERATURES.values()), answer
        print(answer)


def check_parse(client: openai.OpenAI) -> None:
    text = "Ada has two pets: a cat named Miso, age 4, and a dog named Rex, age unknown."
    completion = client.chat.completions.parse(
        model=MODEL,
        temperature=0,
        messages=[{"role": "user", "content": f"{text} As JSON, give the owner and both pets."}],
        response_format=Household,
    )
    household = completion.choices[0].message.parsed
    print(repr(household))
    assert household and household.owner == "Ada"
    assert [(pet.name, pet.kind) for pet in household.pets] == [("Miso", Kind.CAT), ("Rex", Kind.DOG)]


def main() -> None:
    checks: list[Callable[[openai.OpenAI], None]] = [check_text, check_errors, check_tool_loop, check_parse]
    with server(sys.argv[1]) as client:
        for check in checks:
            check(client)
            print(f"{check.__name__} passed")


if __name__ == "__main__":
    main()
