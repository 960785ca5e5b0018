"""LangChain's ChatOpenAI, over chat completions and over responses."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from . import common
from .common import KEY, MODEL


@tool
def get_temperature(city: str) -> str:
    """The current temperature in a city, in degrees Celsius"""
    return common.weather_in(city)


def connect(url: str, **options: Any) -> ChatOpenAI:
    return ChatOpenAI(model=MODEL, base_url=f"{url}/v1", api_key=SecretStr(KEY), temperature=0, **options)


def check_streams(url: str) -> None:
    for use_responses_api in (False, True):
        model = connect(url, use_responses_api=use_responses_api, stream_usage=True)
        whole, (streamed, *chunks) = model.invoke("Say hello."), model.stream("Say hello.")
        for chunk in chunks:
            streamed += chunk
        assert "Hello" in whole.text and streamed.text == whole.text, (whole, streamed)
        assert whole.usage_metadata and streamed.usage_metadata
        assert whole.usage_metadata["total_tokens"] == streamed.usage_metadata["total_tokens"]


def check_tools(url: str) -> None:
    for use_responses_api in (False, True):
        model = connect(url, use_responses_api=use_responses_api, streaming=True).bind_tools(
            [get_temperature]
        )
        messages: list[BaseMessage] = [HumanMessage(common.WEATHER_QUESTION)]
        messages.append(asking := model.invoke(messages))
        assert isinstance(asking, AIMessage)
        assert [call["args"]["city"] for call in asking.tool_calls] == list(common.TEMPERATURES), asking
        messages += [get_temperature.invoke(call) for call in asking.tool_calls]
        common.assert_tells_weather(model.invoke(messages).text)


def check_structured_output(url: str) -> None:
    for method in ("json_schema", "function_calling"):
        model = connect(url).with_structured_output(common.Household, method=method)
        common.assert_adas(model.invoke(common.PETS_QUESTION))
