"""`ctx mcp`, through the official SDK's client."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.serve.conftest import text

# Sends request.json through the proxy if it runs behind one, then prints the tool's answer to each argument.
CLIENT = """
import asyncio, json, os, sys, urllib.request as web
from mcp import ClientSession, StdioServerParameters, stdio_client

async def main(paths, references):
    if url := os.environ.get("OPENAI_BASE_URL"):
        web.build_opener(web.ProxyHandler({})).open(url + "/chat/completions", open("request.json", "rb").read()).read()
    server = StdioServerParameters(command=sys.executable, args=["-m", "ctxcli", "mcp", *paths], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        (tool,) = (await session.list_tools()).tools
        answers = [await session.call_tool(tool.name, {"ref": ref}) for ref in references]
    print(json.dumps([tool.name, *([bool(one.is_error), one.content[0].text] for one in answers)]))

asyncio.run(main(*json.loads(sys.argv[1])))
"""
FIRST = "第一行\r\n" + text("first", 400)


def fetched(ctx, before=(), paths=()):
    messages = [{"role": "user", "content": "Read them all."}]
    for number, result in enumerate([FIRST, *(text(number, 400) for number in range(8))]):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        messages += [{"role": "assistant", "tool_calls": [call]}]
        messages += [{"role": "tool", "tool_call_id": call["id"], "content": result}]
    Path("request.json").write_text(json.dumps({"model": "gpt-4o", "messages": messages}))
    marker = ctx("trim", "request.json", "-s", "mask", "--max-tokens", 3000).json["messages"][2]["content"]
    references = [f"ref:{marker.partition('ref:')[2][:8]}", "00000000", "the first one"]
    command = [*before, sys.executable, "-c", CLIENT, json.dumps([paths, references])]
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    name, found, missing, malformed = json.loads(subprocess.check_output(command, env=env))
    assert name == "ctx_show" and missing[0] and "nothing has the reference" in missing[1]
    assert malformed[0] and "is not a reference" in malformed[1]
    return found


def test_it_answers_from_logs(ctx):
    assert fetched(ctx, paths=["request.json"]) == [False, FIRST]


def test_under_ctx_run_it_answers_from_the_proxys_memory(ctx, provider):
    run = [sys.executable, "-m", "ctxcli", "run", "--upstream", provider.url, "--max-tokens", "3000", "--"]
    assert fetched(ctx, run) == [False, FIRST]
    assert FIRST not in [message.get("content") for message in provider.received[0].json["messages"]]


def test_a_log_that_is_missing_is_refused_at_the_start(ctx):
    assert ctx("mcp", "missing.jsonl").status == ctx("mcp", "-").status == 2
