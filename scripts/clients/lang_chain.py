"""LangChain's ChatOpenAI, over chat completions and over responses, and a retrieval chain."""

from typing import Any

from langchain_cohere import CohereRerank
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import tool
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from pydantic import SecretStr

from . import common
from .common import EMBEDDER, KEY, MODEL, RERANKER

# Two are about the question's subject and do not answer it.
PASSAGES = [
    "Sourdough rises slowly, since its yeast is wild.",
    "Many visitors ask who the keeper of the Varn lighthouse is.",
    "Маяк на мысе закрыт на ремонт.",
    "Since 1998, Ingrid Solberg has been the keeper at the Varn lighthouse, on the north coast.",
    "Owls hunt at night, and find mice by ear.",
    "The keeper of the Varn lighthouse has a small red house.",
    "图书馆每周一闭馆。",
]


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


def check_retrieval_chain(url: str) -> None:
    # Without the last option, LangChain sends tiktoken's ids in place of the text.
    embeddings = OpenAIEmbeddings(
        model=EMBEDDER, base_url=f"{url}/v1", api_key=SecretStr(KEY), check_embedding_ctx_length=False
    )
    retriever = InMemoryVectorStore.from_texts(PASSAGES, embeddings).as_retriever(search_kwargs={"k": 3})
    reranker = CohereRerank(model=RERANKER, base_url=url, cohere_api_key=SecretStr(KEY), top_n=1)
    prompt = ChatPromptTemplate.from_template("{passage}\n\nAnswer from that text: {question}")
    chain = (
        RunnablePassthrough.assign(found=lambda it: retriever.invoke(it["question"]))
        .assign(passage=lambda it: reranker.compress_documents(it["found"], it["question"])[0].page_content)
        .assign(answer=prompt | connect(url, max_completion_tokens=40) | StrOutputParser())
    )
    steps = chain.invoke({"question": "Who is the keeper of the Varn lighthouse?"})
    found = [PASSAGES.index(document.page_content) for document in steps["found"]]
    assert sorted(found) == [1, 3, 5] and found[0] != 3, f"the reranker has nothing to mend in {found}"
    assert steps["passage"] == PASSAGES[3] and "Ingrid Solberg" in steps["answer"], steps
