"""What the checks share: the model, a tool, a schema, and plain HTTP."""

import enum
import json
import urllib.request
from typing import Any

import pydantic

MODEL = "ibm-granite/granite-4.0-350m"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
KEY = "key-for-checks"

TEMPERATURES = {"Oslo": 3, "Madrid": 27}
WEATHER_QUESTION = "How warm is it in Oslo and in Madrid right now?"
WEATHER: Any = {
    "name": "get_temperature",
    "description": "The current temperature in a city, in degrees Celsius",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
WEATHER_TOOL: Any = {"type": "function", "function": WEATHER}

PETS_QUESTION = (
    "Ada has two pets: a cat named Miso, age 4, and a dog named Rex, age unknown. "
    "As JSON, give the owner and both pets."
)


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


def assert_adas(household: object) -> None:
    assert isinstance(household, Household) and household.owner == "Ada", household
    assert [(pet.name, pet.kind) for pet in household.pets] == [("Miso", Kind.CAT), ("Rex", Kind.DOG)]


def weather_in(city: str) -> str:
    return json.dumps({"city": city, "celsius": TEMPERATURES[city]})


def assert_tells_weather(answer: str | None) -> None:
    assert answer and all(str(degrees) in answer for degrees in TEMPERATURES.values()), answer


def send(url: str, body: Any = None, headers: dict[str, str] | None = None) -> tuple[list[Any], str | None]:
    """The events of a stream, or else the one reply, and the fields that the server ignored."""
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json", **(headers or {})}
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as response:
        text, ignored = response.read().decode(), response.headers["x-sconce-ignored"]
    if response.headers["content-type"] != "text/event-stream":
        return [json.loads(text)], ignored
    events = [line.removeprefix("data: ") for line in text.split("\n") if line.startswith("data: {")]
    return [json.loads(event) for event in events], ignored
