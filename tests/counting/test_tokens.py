"""The size of one request, by each provider's rules."""

import base64
import struct
import zlib

import pytest
import toktok
from hypothesis import given, settings
from hypothesis import strategies as st

import ctxcli
from ctxcli.formats.records import read_value
from ctxcli.pricing import Catalog
from ctxcli.tokens import meter_for, requests_in
from tests.builders import assistant, calling, result, system, user

CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Today's weather", "parameters": CITY}
TOOLS = [{"type": "function", "function": WEATHER}]


def bare(text, encoding="o200k_base"):
    return toktok.batch_count([text], encoding)[0]


def size(request, model="gpt-4o"):
    return ctxcli.count(request, model=model)["context_tokens"]


def png(width, height, padding=0):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    picture = b"\x89PNG\r\n\x1a\n" + struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    return base64.b64encode(picture + bytes(padding)).decode()


def showing(width, height, padding=0, **options):
    url = f"data:image/png;base64,{png(width, height, padding)}"
    return [user([{"type": "image_url", "image_url": {"url": url, **options}}])]


@pytest.mark.parametrize(
    ("model", "encoding", "framing"),
    [("gpt-4o", "o200k_base", 19), ("gpt-4", "cl100k_base", 19), ("o3", "o200k_base", 18), ("gpt-5", "o200k_base", 20)],
)
def test_plain_text_is_exact_with_its_framing(model, encoding, framing):
    texts = ["Be brief.", "我的订单号是 XG20240987", "Noted.", "Where is it?"]
    messages = [make(text) for make, text in zip((system, user, assistant, user), texts, strict=True)]
    counted = ctxcli.count(messages, model=model)
    assert counted["context_tokens"] == framing + sum(bare(text, encoding) for text in texts)
    assert counted["exact"]


def test_text_parts_are_joined_with_nothing():
    parts = [{"type": "text", "text": text} for text in ("under", "stand")]
    assert size([user(parts)]) == size([user("understand")])


@pytest.mark.parametrize(
    ("request_", "model"),
    [
        ([user("Hi")], "claude-sonnet-4-5"),
        ([user("Hi")], "gemini-2.5-flash"),
        ([user("Hi")], "deepseek-chat"),
        ({"messages": [user("Hi")], "tools": TOOLS}, "gpt-4o"),
        (showing(10, 10), "gpt-4o"),
    ],
)
def test_anything_else_is_marked_as_an_estimate(request_, model):
    assert not ctxcli.count(request_, model=model)["exact"]


def test_openai_sees_tools_as_typescript():
    shown = (
        "# Tools\n\n## functions\n\nnamespace functions {\n\n// Today's weather\n"
        "type weather = (_: {\n// Its name\ncity: string,\n}) => any;\n\n} // namespace functions"
    )
    assert size({"messages": [user("Hi")], "tools": TOOLS}) == size([user("Hi")]) + 4 + bare(shown) - 1


def test_a_call_and_its_result_are_counted_without_their_id():
    def exchange(id):
        return [user("Hi"), calling(id, name="weather", arguments={"city": "Oslo"}), result(id, "Rain")]

    added = 4 + 3 + bare('{"city":"Oslo"}') + 4 + bare("Rain") + 2 * bare("functions.weather")
    assert size(exchange("a")) == size(exchange("call_" + "x9" * 12)) == size([user("Hi")]) + added


@pytest.mark.parametrize(
    ("choice", "counted"), [({}, True), ({"tool_choice": None}, True), ({"tool_choice": "none"}, False)]
)
def test_deepseek_bills_tools_unless_they_are_switched_off(choice, counted):
    plain = size([user("Hi")], "deepseek-chat")
    added = size({"messages": [user("Hi")], "tools": TOOLS, **choice}, "deepseek-chat") - plain
    assert added > 223 if counted else added == 0


@pytest.mark.parametrize(("model", "free", "forced"), [("claude-sonnet-4-5", 496, 588), ("claude-opus-4-7", 675, 804)])
def test_claude_adds_its_hidden_tool_prompt(model, free, forced):
    request = {"system": "Be brief.", "messages": [user("Hi")]}
    tools = {"tools": [{"name": "weather", "description": "Today's weather", "input_schema": CITY}]}
    with_tools = size({**request, **tools}, model)
    assert free < with_tools - size(request, model) < free + 80
    assert size({**request, **tools, "tool_choice": {"type": "any"}}, model) - with_tools == forced - free


@pytest.mark.parametrize(
    ("model", "kind", "added"),
    [("claude-sonnet-4-5", "enabled", 29), ("claude-opus-4-6", "adaptive", 16), ("claude-opus-4-8", "adaptive", 0)],
)
def test_claude_thinking_adds_a_prompt(model, kind, added):
    request = {"system": "Be brief.", "messages": [user("Hi")]}
    assert size({**request, "thinking": {"type": kind}}, model) - size(request, model) == added


def test_gemini_takes_digits_one_at_a_time():
    def said(text):
        return size({"contents": [{"role": "user", "parts": [{"text": text}]}]}, "gemini-2.5-flash")

    assert said("123456789") - said("1") == 8


def test_an_output_schema_is_counted_without_what_decoding_enforces():
    def asking(schema):
        wanted = {"type": "json_schema", "json_schema": {"name": "place", "schema": schema}}
        return size({"messages": [user("Hi")], "response_format": wanted})

    loose = {"type": "object", "properties": {"stars": {"type": "integer"}}}
    strict = {**loose, "properties": {"stars": {"type": "integer", "maximum": 5}}, "required": ["stars"]}
    named_like_a_keyword = {**loose, "properties": {**loose["properties"], "maximum": {"type": "integer"}}}
    assert size([user("Hi")]) < asking(loose) == asking(strict) < asking(named_like_a_keyword)


def test_references_that_multiply_do_not_hang():
    levels = {f"n{n}": {"properties": {key: {"$ref": f"#/$defs/n{n + 1}"} for key in "abcd"}} for n in range(30)}
    function = {"name": "deep", "parameters": {"properties": {"top": {"$ref": "#/$defs/n0"}}, "$defs": levels}}
    assert size({"messages": [user("Hi")], "tools": [{"type": "function", "function": function}]}) < 100_000


@pytest.mark.parametrize(
    ("model", "width", "height", "options", "tokens"),
    [
        ("gpt-4o", 1024, 1024, {}, 85 + 4 * 170),
        ("gpt-4o", 2048, 4096, {}, 85 + 6 * 170),
        ("gpt-4o", 100, 100, {}, 85 + 170),
        ("gpt-4o", 4096, 4096, {"detail": "low"}, 85),
        ("gpt-4o-mini", 512, 512, {}, 2833 + 5667),
        ("gpt-4.1-mini", 320, 320, {}, 162),
        ("claude-sonnet-4-5", 280, 560, {}, 204),
        ("gemini-2.5-flash", 640, 480, {}, 258),
    ],
)
def test_an_image_is_counted_by_its_size(model, width, height, options, tokens):
    assert size(showing(width, height, **options), model) - size([user("")], model) == tokens


def test_an_image_is_never_counted_as_base64():
    assert size(showing(600, 400, padding=4 << 20)) == size(showing(600, 400))


def test_encrypted_reasoning_counts_only_within_its_turn():
    thought = {"type": "reasoning", "summary": [], "encrypted_content": "x" * 7000}
    call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "a", "output": "ok"}

    def added(*after):
        with_it, without = ([user("Hi"), *first, call, output, *after] for first in ([thought], []))
        return size({"input": with_it}, "gpt-5") - size({"input": without}, "gpt-5")

    assert 900 < added() < 1000
    assert added(assistant("Done."), user("Next")) == 0


def test_the_text_of_a_special_token_is_ordinary_text():
    assert size([user("<|endoftext|>")]) - size([user("")]) > 1


@pytest.mark.parametrize("character", " ^7\n")
def test_a_million_of_one_character(character):
    assert 1000 < size([user(character * 1_000_000)]) <= 1_000_007


_STEPS = st.sampled_from(
    [
        [user("订单 12345")],
        [assistant("Let me see.", reasoning_content="Think it over.")],
        [calling("a", "b"), result("a", "one"), result("b", '{"n": 2}')],
        [system("Be brief.")],
    ]
)


@settings(max_examples=40)
@given(st.lists(_STEPS, max_size=8), st.sampled_from(["gpt-4o", "gpt-5", "claude-haiku-4-5", "deepseek-chat"]))
def test_running_sums_equal_counting_each_request_afresh(steps, model):
    messages = [user("Hi"), *(message for step in steps for message in step), assistant("Bye")]
    transcript = read_value({"messages": messages, "tools": TOOLS})

    def meter():
        return meter_for(Catalog().model(model), transcript.envelope)

    requests = list(requests_in(transcript.steps, meter()))
    assert requests
    assert [one.tokens for one in requests] == [meter().request(transcript.steps[: one.position]) for one in requests]
