"""A program written against a release keeps working. Things may be added; none may go or change type."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

import ctxcli
from tests.released import contract

CONTRACTS = {name: json.loads((at / "contract.json").read_text("utf-8")) for name, at in contract.RELEASES.items()}
MESSAGES = [json.loads(line) for line in (contract.DATA / "chat.jsonl").read_text("utf-8").splitlines()]


def each(part):
    """Runs a test on every entry in this part of each release's contract, among that release's files."""
    cases = [
        pytest.param(version, name, released, id=f"{version} {name}")
        for version, recorded in CONTRACTS.items()
        for name, released in recorded[part].items()
    ]
    return pytest.mark.parametrize(("release", "command", "released"), cases, indirect=["release"])


@each("flags")
def test_flags(ctx, command, released):
    assert set(released.items()) - set(contract.flags(ctx, command).items()) == set()


@each("fields")
def test_json_fields(ctx, command, released):
    missing = set(released) - contract.fields(ctx, command)
    if "-s auto" not in command:  # `recommended` could always be null, and is when only `window` is tried
        missing = {path for path in missing if not path.startswith((".recommended.", ".recommended "))}
    assert missing == set()


@each("columns")
def test_csv_columns_keep_their_places(ctx, command, released):
    assert contract.columns(ctx, command)[: len(released)] == released


def test_variables(ctx, monkeypatch):
    by_flags = ctx("trim", "chat.jsonl", "--max-tokens", 700, "--strategy", "window", "--stable", "--pin", "a=b")
    for name, value in {"MAX_TOKENS": "700", "STRATEGY": "window", "STABLE": "1", "PIN": "a=b"}.items():
        monkeypatch.setenv(f"CTX_{name}", value)
    assert ctx("trim", "chat.jsonl") == by_flags and len(by_flags.json) < len(MESSAGES)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("--version", 0),
        ("check chat.jsonl", 0),
        ("count chat.jsonl --fail-over 100000", 0),
        ("count chat.jsonl --fail-over 10", 1),
        ("trim chat.jsonl --max-tokens 20", 1),
        ("check chat.jsonl --window 300", 1),
        ("tune chat.jsonl -s window --max-tokens 300 --no-stable --min-retention 1", 1),
        ("count missing.jsonl", 2),
        ("count by-hand.toml", 2),
        ("count chat.jsonl --no-such-flag", 2),
        ("trim chat.jsonl --strategy no-such-strategy", 2),
        ("trim chat.jsonl --max-tokens 0", 2),
        ("trim chat.jsonl --config chat.jsonl", 2),
        ("show 00000000 chat.jsonl", 1),
        ("memory show --memory by-hand.toml --user ann", 3),
    ],
)
def test_exit_statuses(ctx, command, status):
    assert ctx(*command.split()).status == status


def test_strategies_stages_and_their_options(ctx):
    def names(listing):
        found = {("strategy", strategy["name"]) for strategy in listing["strategies"]}
        found |= {("stage", stage["name"]) for stage in listing["stages"]}
        return found | {(stage["name"], option["name"]) for stage in listing["stages"] for option in stage["options"]}

    today = names(ctx("strategies", "--json").json)
    assert all(names(released["strategies"]) - today == set() for released in CONTRACTS.values())


@pytest.mark.parametrize("stage", CONTRACTS["0.2.0"]["strategies"]["stages"], ids=lambda stage: stage["name"])
def test_each_stage_takes_its_options(ctx, stage):
    values = {option["name"]: option["default"] for option in stage["options"] if option["default"] is not None}
    table = ", ".join(f"{name} = {json.dumps(value)}" for name, value in {"name": stage["name"], **values}.items())
    Path("ctx.toml").write_text(f"[strategies.mine]\nstages = [{{ {table} }}]")
    done = ctx("trim", "chat.jsonl", "-s", "mine", "--max-tokens", 1000)
    assert done.status == 0, done.err


def test_python_names():
    assert set(CONTRACTS["0.2.0"]["names"]) <= set(ctxcli.__all__)
    assert all(hasattr(ctxcli, name) for name in CONTRACTS["0.2.0"]["names"])


@each("functions")
def test_python_signatures(command, released):
    today = contract.parameters(getattr(ctxcli, command))
    assert today[0] == released[0]
    assert [parameter for parameter in released if parameter not in today] == []


def test_python_keywords():
    model = {"model": "mine", "window": 9000, "input_price": 1, "output_price": 2.5, "tokenizer": "tiktoken:o200k_base"}
    trimming = {
        "strategy": "summary",
        "max_tokens": 900,
        "stable": False,
        "reserve_output": 100,
        "margin": 10,
        "min_messages": 2,
        "max_messages": 30,
        "keep_turns": 2,
        "query": "trains",
        "now": "2026-01-01",
        "anchor": [r"LRH-\d+"],
        "summary_tokens": 200,
        "summary_role": "user",
        "pin": {"tier": "gold"},
        "instruction": "Be brief.",
        "docs": [{"text": "Trains leave hourly."}],
        "docs_tokens": 50,
        "strict": False,
    }
    printing = {"keep_metadata": True, "clamp_output": True, "memory": Path("new.db"), "user": 7, "memory_tokens": 50}
    request = ctxcli.trim(MESSAGES, **model, **trimming, **printing)
    assert "Be brief." in request[-1]["content"]
    assert ctxcli.count(request, **model, cache="off", recount=True)["context_tokens"] <= 900
    assert ctxcli.replay(MESSAGES[:12], **model, **trimming, cache="on", lost=True)["strategies"]


def test_python_errors():
    with pytest.raises(ctxcli.CtxError) as refused:
        ctxcli.trim(MESSAGES, max_tokens=20)
    with pytest.raises(ctxcli.CtxError) as misused:
        ctxcli.trim(MESSAGES, window="wide")
    assert (refused.value.status, misused.value.status) == (1, 2)


def test_trimmer():
    trimmer = ctxcli.Trimmer(model="gpt-4o-mini", max_tokens=900, stable=True, cache_mb=8, memory="new.db")
    call = {"user": "ann", "pin": {"tier": "gold"}, "query": "trains", "instruction": "Be brief.", "max_tokens": 800}
    request = trimmer.trim(MESSAGES, docs=[{"text": "Trains leave hourly."}], **call)
    assert "gold" in str(request) and "hourly" in str(request)
    assert asyncio.run(trimmer.atrim(MESSAGES, user="bob")) and "LRH-48213" in str(trimmer.show_memory("ann"))
    trimmer.forget("ann")
    assert "LRH-48213" not in str(trimmer.show_memory("ann"))


def test_explain():
    trimmer = ctxcli.Trimmer(max_tokens=800)
    result = trimmer.explain(MESSAGES)
    assert result.request == trimmer.trim(MESSAGES) and result.changed
    assert result.tokens <= result.budget == 800 < result.tokens_before
    assert all(isinstance(warning, str) for warning in result.warnings)
    change = max(result.changes, key=lambda change: change.tokens_saved)
    assert change.stage and change.action and change.reason and change.messages
    for message in change.messages:
        assert (message.role, message.text) == tuple(MESSAGES[message.line - 1][key] for key in ("role", "content"))


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "gemini", "bedrock"])
def test_show_tool(api):
    assert "ctx_show" in json.dumps(ctxcli.show_tool(api))


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("mine")
    del sys.modules["mine"]


def test_a_stage_from_the_manual(ctx, mine):
    chat = [{"role": "user", "content": "ok"}, {"role": "assistant", "content": "Splendid."}]
    chat = [*MESSAGES[:3], *chat, *MESSAGES[3:]]
    chain = [{"name": "mask", "keep": 2}, mine.Terse(under=8), "tokens"]
    assert "Splendid." not in str(ctxcli.trim(chat, strategy=chain))
    assert "Splendid." in str(ctxcli.trim(chat, strategy=mine.Terse(unless=["ok"])))
    assert "very little said" in ctx("trim", "--strategy", "mine:Terse", "--explain", stdin=chat).err
    assert ctx("replay", "-s", "mine:Terse+summary", "--max-tokens", 800, "--no-stable", stdin=chat).status == 0


@pytest.mark.parametrize("stable", [False, True])
def test_the_view_and_the_edits(mine, stable):
    said = [("system", "Help."), ("user", "First."), ("assistant", "word " * 40), ("user", "One."), ("user", "Two.")]
    chat = [{"role": role, "content": text} for role, text in [*said, ("assistant", "Yes."), ("user", "Why?")]]
    result = ctxcli.Trimmer(strategy=mine.Survey(share=0.25), min_messages=0, stable=stable).explain(chat)
    texts = [message["content"] for message in result.request]
    assert texts[1:3] == ["First.", "word " * 10 + "(cut)"] and texts[3].split() == ["One.", "Two."]
    [seen] = [warning for warning in result.warnings if "saw" in warning][-1:]
    assert stable or ("saw [7, 6, " in seen and "False, 'Why?', 'assistant', 1, " in seen)
