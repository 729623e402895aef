"""One declaration gives a setting its flag, its variable, its key in ctx.toml and its Python keyword."""

import re
from pathlib import Path

import pytest

import ctxcli
from ctxcli.llm import ReplyCache
from ctxcli.settings import InputSettings
from ctxcli.trim_setup import trim_setup
from tests.builders import user
from tests.llm.server import server  # noqa: F401
from tests.replay.logs import support_chat

HELLO = [user("Hello.")]
ABOUT_FILES = {"explain", "out", "help", "no_stable", *InputSettings.declared()}


def test_python_takes_every_setting_of_the_command(ctx):
    names = {name.replace("-", "_") for name in re.findall(r"^  (?:-\w, )?--([\w-]+)", ctx("trim", "-h").out, re.M)}
    assert {"timeout", "fact_days", "intent_model", "summary_prompt"} < names
    assert ctxcli.trim(HELLO, **dict.fromkeys(names - ABOUT_FILES)) == HELLO


def test_a_flag_beats_a_variable_which_beats_the_file_and_so_does_a_keyword(ctx, monkeypatch):
    Path("ctx.toml").write_text('instruction = "From the file."')
    assert "From the file." in ctx("trim", stdin=HELLO).out
    monkeypatch.setenv("CTX_INSTRUCTION", "From a variable.")
    assert "From a variable." in ctx("trim", stdin=HELLO).out
    assert "From a flag." in ctx("trim", "--instruction", "From a flag.", stdin=HELLO).out
    assert "From the file." in str(ctxcli.trim(HELLO))
    assert "From a keyword." in str(ctxcli.trim(HELLO, instruction="From a keyword."))


@pytest.mark.parametrize(
    "settings",
    [
        'Max-Tokens = "400"\nstable = "yes"',
        'max_tokens = [400]\nstrategy = ["summary"]\nsummary_role = "SYSTEM"',
        'pin = { seats = 2 }\nanchor = "K\\\\d+"\ninstruction = 42',
        'pin = ["a=b", "c=d"]\nstable = 0',
    ],
)
def test_the_file_means_the_same_to_python_as_to_the_command(ctx, settings):
    Path("ctx.toml").write_text(settings)
    assert ctxcli.trim(support_chat()) == ctx("trim", stdin=support_chat()).json


@pytest.mark.parametrize(
    "settings", ["max_tokens = 0", "margin = 1.5", 'stable = "perhaps"', 'strategy = ["auto", "mask"]', "timeout = nan"]
)
def test_a_bad_value_in_the_file_is_refused_by_both(ctx, settings):
    Path("ctx.toml").write_text(settings)
    done = ctx("trim", stdin=HELLO)
    assert done.status == 2 and settings.split()[0] in done.err
    with pytest.raises(ctxcli.CtxError, match=f"ctx.toml: {settings.split()[0]}"):
        ctxcli.trim(HELLO)


@pytest.mark.parametrize("name", ["base_url", "summarizer", "intent_model", "summary_prompt", "memory", "scheduler"])
def test_a_projects_file_names_no_service(ctx, name):
    Path("ctx.toml").write_text(f'{name} = "x"')
    assert f"cannot set {name}" in ctx("trim", stdin=HELLO).err


def test_a_key_comes_from_python_alone_and_is_never_shown(ctx, server):  # noqa: F811
    calling = {"summarizer": "gpt-4o-mini", "base_url": server.url, "timeout": 5}
    ctxcli.trim(support_chat(), strategy="summary", max_tokens=600, api_key="sk-from-python", **calling)
    assert set(server.keys) == {"Bearer sk-from-python"}
    assert "sk-from" not in repr(trim_setup(api_key="sk-from-python", **calling))
    assert ctx("trim", "--api-key", "x", stdin=HELLO).status == 2


def test_settings_for_one_call_equal_those_given_at_the_start():
    first = {"pin": {"a": "b"}, "query": "old", "instruction": "Old.", "docs": [{"text": "Old."}], "user": "ann"}
    for name, value in {"pin": "c=d", "query": "new", "instruction": "", "docs": [], "user": 7}.items():
        changed, fresh = trim_setup(**first).for_call(**{name: value}), trim_setup(**first | {name: value})
        assert (changed.options, changed.memory) == (fresh.options, fresh.memory)
    with pytest.raises(ctxcli.CtxError, match="margin"):
        trim_setup().for_call(margin=5)


def test_each_calls_user_has_their_own_cached_replies(server):  # noqa: F811
    setup = trim_setup(summarizer="gpt-4o-mini", base_url=server.url, user="ann")
    assert setup.for_call(user="bob").options.summarizer.client.cache == ReplyCache("bob")
    assert setup.options.summarizer.client.cache == ReplyCache("ann")
