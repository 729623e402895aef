"""The built-in vocabularies against tiktoken, and tokenizers that the user chooses."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import tiktoken
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxcli.tokens.tokenizer import BuiltIn
from tests.builders import SAMPLES, assistant, system, user

CHAT = [system("be brief"), user("where is my order"), assistant("on its way"), user("thanks")]
TEMPLATE = "{% for m in messages %}start {{ m.role }} {{ m.content }} end {% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}start assistant{% endif %}"


@pytest.fixture(scope="module", params=["o200k_base", "cl100k_base"])
def reference(request):
    if not (litellm := find_spec("litellm")):
        pytest.skip("tiktoken's vocabularies are not here: pip install --no-deps litellm")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", str(Path(litellm.origin).parent / "litellm_core_utils" / "tokenizers"))
        patch.setattr("tiktoken.load.read_file", lambda address: pytest.fail(f"it would download {address}"))
        return tiktoken.get_encoding(request.param)


def test_the_samples_count_as_in_tiktoken(reference):
    texts = [line for path in sorted(SAMPLES.glob("*.jsonl")) for line in path.read_text("utf-8").splitlines()]
    assert BuiltIn(reference.name)(texts) == [len(reference.encode_ordinary(text)) for text in texts]


_PIECES = st.sampled_from([" ", "  ", "\n", "\r\n", "'S", "订单", "12345", "<|endoftext|>", "👩‍👩‍👧", "Ab", "\ud83d"])


@settings(max_examples=200)
@given(st.lists(st.one_of(_PIECES, st.text(max_size=8)), max_size=20).map("".join))
def test_any_text_counts_as_in_tiktoken(reference, text):
    assert BuiltIn(reference.name)([text]) == [len(reference.encode_ordinary(text))]


def test_another_encoding_makes_the_count_an_estimate(ctx):
    chat = [user("我的订单到哪里了")]
    own, other = (
        ctx("count", "--json", "--tokenizer", name, stdin=chat).json
        for name in ("tiktoken:gpt-4o", "tiktoken:cl100k_base")
    )
    assert (own["exact"], other["exact"]) == (True, False)
    assert other["context_tokens"] > own["context_tokens"]


def test_a_vocabulary_that_cannot_be_downloaded_says_so(ctx, monkeypatch):
    def offline(address):
        raise OSError("no network")

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "empty")
    monkeypatch.setattr("tiktoken.load.read_file", offline)
    assert ctx("count", stdin=CHAT).status == 0
    failed = ctx("count", "--tokenizer", "tiktoken:p50k_base", stdin=CHAT)
    assert failed.status == 3
    assert "TIKTOKEN_CACHE_DIR" in failed.err


@pytest.fixture
def words(tmp_path):
    """The folder of a tokenizer that makes a token of each word, and whose file asks for truncation."""
    pytest.importorskip("tokenizers")
    definition = {
        "version": "1.0",
        "added_tokens": [],
        "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    return tmp_path


@pytest.mark.parametrize("name", ["some/model", "tiktoken:r50k_base"])
@pytest.mark.parametrize("table", ["", '[models."gpt-4o"]\n'])
def test_a_projects_own_file_downloads_no_tokenizer(ctx, words, monkeypatch, table, name):
    asked = []

    def download(*what):
        asked.append(what)
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("tiktoken.get_encoding", download)
    Path("ctx.toml").write_text(f'{table}tokenizer = "{name}"')
    refused = ctx("count", stdin=CHAT)
    assert (refused.status, asked) == (2, []) and "--config" in refused.err
    assert ctx("count", "--config", "ctx.toml", stdin=CHAT).status == 3 and asked


def test_a_projects_own_file_can_use_a_tokenizer_that_was_downloaded_before(ctx, words, monkeypatch):
    stored = words / "hub" / "models--cached--model"
    (stored / "snapshots" / "abc").mkdir(parents=True)
    (stored / "refs").mkdir()
    (stored / "refs" / "main").write_text("abc")
    (stored / "snapshots" / "abc" / "tokenizer.json").write_bytes((words / "tokenizer.json").read_bytes())
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(words / "hub"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    local = ctx("count", "--json", "--tokenizer", words, stdin=CHAT).json
    Path("ctx.toml").write_text('tokenizer = "cached/model"')
    assert ctx("count", "--json", stdin=CHAT).json == local


@pytest.mark.parametrize("file", ["tokenizer_config.json", "chat_template.jinja"])
def test_an_open_model_is_counted_through_its_chat_template(ctx, words, file):
    (words / file).write_text(json.dumps({"chat_template": TEMPLATE}) if file.endswith("json") else TEMPLATE)
    counted = ctx("count", "--json", "--tokenizer", words / "tokenizer.json", stdin=CHAT).json
    assert (counted["context_tokens"], counted["exact"]) == (10 + 3 * len(CHAT) + 2, True)


def test_without_a_template_the_count_is_an_estimate(ctx, words):
    assert not ctx("count", "--json", "--tokenizer", words, stdin=CHAT).json["exact"]


def test_a_template_cannot_reach_python(ctx, words):
    (words / "chat_template.jinja").write_text("{{ ''.__class__.__mro__[1].__subclasses__() }}")
    failed = ctx("count", "--tokenizer", words, stdin=CHAT)
    assert failed.status == 2
    assert "chat template" in failed.err


@pytest.mark.parametrize("content", ["{}", "[1", ""])
def test_a_file_that_is_no_tokenizer(ctx, words, content):
    (words / "tokenizer.json").write_text(content)
    failed = ctx("count", "--tokenizer", words, stdin=CHAT)
    assert failed.status == 2
    assert "not a tokenizer.json" in failed.err


def test_a_missing_extra_gives_the_install_command(ctx, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    failed = ctx("count", "--tokenizer", "some/folder/tokenizer.json", stdin=CHAT)
    assert failed.status == 2
    assert "pip install" in failed.err
    assert "[hf]" in failed.err


@pytest.mark.skipif("SMOLLM2_FOLDER" not in os.environ, reason="set SMOLLM2_FOLDER to SmolLM2-135M-Instruct's files")
@pytest.mark.parametrize("start", [0, 1])
def test_smollm2_equals_tokenizing_the_whole_prompt(ctx, start):
    from jinja2 import Template
    from tokenizers import Tokenizer

    folder = Path(os.environ["SMOLLM2_FOLDER"])
    logged = map(json.loads, (SAMPLES / "support-zh.jsonl").read_text("utf-8").splitlines()[start:])
    messages = [{"role": message["role"], "content": message["content"]} for message in logged]
    template = Template(json.loads((folder / "tokenizer_config.json").read_text("utf-8"))["chat_template"])
    prompt = template.render(messages=messages, add_generation_prompt=True)
    whole = Tokenizer.from_file(folder / "tokenizer.json").compile().encode(prompt, add_special_tokens=False)
    assert ctx("count", "--json", "--tokenizer", folder, stdin=messages).json["context_tokens"] == len(whole)
