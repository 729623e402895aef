"""`TrimMiddleware` in a real LangChain agent, whose model is a server on loopback."""

import asyncio
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

import ctxcli
from ctxcli.langchain import TrimMiddleware
from tests.builders import assistant, user
from tests.llm.server import completion, server  # noqa: F401

PROMPT = "You answer for Harbour Books. " + "Be brief, and never promise a date. " * 25
CHAT = [user("My order is XG20240987.")]
CHAT += [say(f"Line {n} is about the rain on the quay. " * 4) for n in range(12) for say in (assistant, user)]


@tool(description="Looks an order up. " + "It gives the parcel's last scan. " * 20)
def find_order(number: str) -> str:
    return "Scanned at the depot. " * 200


@pytest.fixture
def agent(server):  # noqa: F811
    def make(trimming, **options):
        model = ChatOpenAI(model="gpt-4o-mini", base_url=server.url, api_key="none", max_retries=0)
        return create_agent(model, [find_order], middleware=trimming, **{"system_prompt": PROMPT, **options})

    server.reply("It is on its way.")
    return make, server


def sizes(server):  # noqa: F811
    return [ctxcli.count(body)["context_tokens"] for body in server.requests]


def calling(name, arguments):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return completion(None, "tool_calls", tool_calls=[call])


@pytest.mark.parametrize("invoke", [lambda a, given: a.invoke(given), lambda a, given: asyncio.run(a.ainvoke(given))])
def test_each_request_fits_with_its_prompt_and_tools_and_the_state_stays_whole(agent, invoke, ctx):
    make, provider = agent
    provider.reply(calling("find_order", '{"number": "XG20240987"}'), "It is at the depot.")
    state = invoke(make([TrimMiddleware(max_tokens=800)]), {"messages": CHAT})
    assert len(sizes(provider)) == 2 and all(500 < size <= 800 for size in sizes(provider))
    for body in provider.requests:
        assert body["messages"][0] == {"role": "system", "content": PROMPT} and "XG20240987" in str(body)
        assert ctx("check", stdin=body).status == 0
    assert [message.content for message in state["messages"][: len(CHAT)]] == [said["content"] for said in CHAT]
    assert state["messages"][-2].content == "Scanned at the depot. " * 200


def test_a_request_that_fits_is_sent_as_it_would_have_been(agent):
    make, provider = agent
    for trimming in ([], [TrimMiddleware(max_tokens=8000)]):
        make(trimming).invoke({"messages": CHAT})
    assert provider.requests[0] == provider.requests[1] and sizes(provider)[0] > 1500


def test_the_schema_of_a_structured_response_is_counted(agent):
    class Answer(BaseModel):
        text: str = Field(description="What to tell the customer. " * 40)

    make, provider = agent
    provider.reply(calling("Answer", '{"text": "Soon."}'))
    make([TrimMiddleware(max_tokens=1000)], response_format=ToolStrategy(Answer)).invoke({"messages": CHAT})
    assert 700 < sizes(provider)[0] <= 1000


@pytest.mark.parametrize("prompt", [PROMPT, None])
def test_the_user_and_pins_can_come_from_the_request(agent, prompt):
    @dataclass
    class Customer:
        id: str | None

    make, provider = agent
    trimming = TrimMiddleware(memory="m.db", user=lambda r: r.runtime.context.id, pin=lambda r: {"tier": "gold"})
    bot = make([trimming], context_schema=Customer, system_prompt=prompt)
    for id, said in (("ann", CHAT[0]), ("ann", user("Any news?")), ("bo", user("Hi")), (None, user("Hi"))):
        bot.invoke({"messages": [said]}, context=Customer(id))
    assert ["XG20240987" in str(body) for body in provider.requests] == [True, True, False, False]
    for body in provider.requests:
        (system,) = (message["content"] for message in body["messages"] if message["role"] == "system")
        assert system.startswith(prompt or "[ctx pinned]") and system.endswith("tier: gold")
