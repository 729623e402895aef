"""Every kind of input that the installed SDKs define has a decided handling, and trimmed requests fit their types.

When a new release of an SDK fails here, read what its new kind does, and list it in that format's module.
"""

import random

import botocore.session
import pytest
from anthropic.types import ContentBlockParam
from anthropic.types.beta import BetaContentBlockParam, BetaMessageParam
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from botocore.validate import ParamValidator
from google.genai import types as genai
from openai.types.chat import ChatCompletionContentPartParam, ChatCompletionMessageParam
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses import ResponseInputContentParam, ResponseInputItemParam
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic_ai.messages import ModelMessagesTypeAdapter

import ctxcli
from ctxcli.formats import read_value
from ctxcli.formats.apis import anthropic, bedrock, chat, gemini, responses
from tests.formats.sdk_types import example, fields_of, fits, options, shapes_by_type
from tests.formats.valid_requests import entries_of, random_request, request_of

ITEMS = shapes_by_type(ResponseInputItemParam)
BLOCKS = shapes_by_type(ContentBlockParam) | shapes_by_type(BetaContentBlockParam)
CONVERSE = botocore.session.get_session().get_service_model("bedrock-runtime")
EXCHANGES = ["ask", "reply"] * 4


def assert_valid(format, request):
    entries = entries_of(request)
    if format == "bedrock":
        report = ParamValidator().validate(request, CONVERSE.shape_for("ConverseRequest"))
        assert not report.has_errors(), report.generate_report()
    elif format == "gemini":
        assert all(genai.Content.model_validate(entry).parts for entry in entries)
    elif format == "pydantic-ai":
        assert len(ModelMessagesTypeAdapter.validate_python(entries)) == len(entries)
    else:
        union = {"anthropic": BetaMessageParam, "openai-chat": ChatCompletionMessageParam}.get(
            format, ResponseInputItemParam
        )
        assert [entry for entry in entries if not fits(entry, union)] == []


def test_the_validator_refuses_what_the_types_do():
    assert not fits({"type": "shell_call_output", "call_id": "a", "output": "text"}, ResponseInputItemParam)
    assert not fits({"role": "user", "content": [{"type": "text"}]}, BetaMessageParam)
    assert not fits({"role": "user", "content": "Hi", "extra": 1}, ChatCompletionMessageParam)


def test_every_responses_item_is_decided():
    assert ITEMS.keys() - responses.PARTS.keys() == set()


def test_every_anthropic_block_is_decided():
    assert BLOCKS.keys() - anthropic.PARTS.keys() == set()


def test_every_gemini_field_is_decided():
    assert set(map(gemini.plain_name, genai.Part.model_fields)) - gemini.PARTS.keys() == set()


@pytest.mark.parametrize("shape", ["ContentBlock", "SystemContentBlock", "ToolResultContentBlock"])
def test_every_converse_block_is_decided(shape):
    assert CONVERSE.shape_for(shape).members.keys() - bedrock.PARTS.keys() == set()


@pytest.mark.parametrize(
    ("key", "union"), [("messages", ChatCompletionContentPartParam), ("input", ResponseInputContentParam)]
)
def test_every_openai_part_is_text_or_media(key, union):
    for kind, shape in shapes_by_type(union).items():
        (message,) = read_value({key: [{"role": "user", "content": [example(shape)]}]}).messages
        assert (message.texts or message.media) and not message.opaque, kind


def test_every_role_and_field_of_a_request_is_known():
    roles = {example(fields_of(shape)["role"]) for shape in options(ChatCompletionMessageParam)}
    assert roles == set(chat.ROLES)
    assert fields_of(CompletionCreateParamsBase).keys() - chat.FORMAT.fields == set()
    assert fields_of(ResponseCreateParamsBase).keys() - responses.FORMAT.fields == set()
    assert fields_of(MessageCreateParamsBase).keys() - anthropic.FORMAT.fields == set()
    assert CONVERSE.shape_for("ConverseRequest").members.keys() - bedrock.FORMAT.fields == set()


def item_with_its_pair(kind):
    """A call and its output, for either of them, or else the item with a reply after it."""
    call = {"tool_search_output": "tool_search_call"}.get(kind, kind.removesuffix("_output"))
    output = {"tool_search_call": "tool_search_output"}.get(call, f"{call}_output")
    kinds = [call, output] if output in ITEMS else ["mcp_approval_request", kind] if "approval_resp" in kind else [kind]
    ids = [{"call_id": "x_1"} if "call_id" in fields_of(ITEMS[each]) else {} for each in kinds]
    return [example(ITEMS[each]) | id for each, id in zip(kinds, ids, strict=True)] + [
        {"role": "assistant", "content": "So."}
    ]


@pytest.mark.parametrize("kind", sorted(ITEMS))
def test_a_responses_item_survives_or_goes_with_its_pair(kind):
    request, items = request_of("openai-responses", "ask", *EXCHANGES, "ask"), item_with_its_pair(kind)
    request["input"][1:1] = items
    assert ctxcli.trim(request) == request
    trimmed = ctxcli.trim(request, max_tokens=350)
    assert_valid("openai-responses", trimmed)
    kept = [item for item in items[:-1] if item in trimmed["input"]]
    assert kept == items[:-1] if responses.PARTS[kind] == "anchored" else kept in ([], items[:-1])


@pytest.mark.parametrize(
    "kind", [name for name, kind in responses.PARTS.items() if kind in ("call", "action", "either_side_action")]
)
def test_a_placeholder_has_the_type_that_answers_its_call(kind):
    call, output, _ = item_with_its_pair(kind)
    call |= {"execution": "client"} if responses.PARTS[kind] == "either_side_action" else {}
    request = request_of("openai-responses", "ask", "ask")
    request["input"].insert(1, call)
    trimmed = ctxcli.trim(request)
    assert_valid("openai-responses", trimmed)
    added = [item["type"] for item in trimmed["input"] if item not in request["input"]]
    assert added == ([] if kind.startswith("video_") else [output["type"]])


@pytest.mark.parametrize("kind", sorted(BLOCKS.keys() - {"tool_use", "tool_result"}))
def test_an_anthropic_block_is_never_altered(kind):
    request, block = request_of("anthropic", "ask", "reply", *EXCHANGES, "ask"), example(BLOCKS[kind])
    request["messages"][1]["content"] = [block]
    assert ctxcli.trim(request) == request
    trimmed = ctxcli.trim(request, max_tokens=400)
    assert_valid("anthropic", trimmed)
    assert (request["messages"][1] in trimmed["messages"]) == (anthropic.PARTS[kind] == "anchored")


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock", "pydantic-ai"])
def test_trimmed_requests_fit_the_sdks_types(format):
    for seed in range(6):
        request = random_request(format, random.Random(seed))
        assert_valid(format, request)
        assert_valid(format, ctxcli.trim(request, max_tokens=1400, pin={"fare": "open"}, alternate=True))
