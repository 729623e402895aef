"""Programs' own logs: each response is billed once, and what is written is a request."""

import pytest

from ctxcli.check import check_transcript
from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import is_turn
from ctxcli.formats import read_value, write
from ctxcli.pricing import Catalog
from tests.builders import assistant, system, user
from tests.formats.samples import (
    APPLICATIONS,
    CHATGPT,
    CLAUDE_AI,
    CLAUDE_CODE,
    CODEX,
    LANGCHAIN,
    item,
    node,
    prompt_event,
    reply_event,
    rollout,
    said,
    text,
    token_count,
    tool_result,
    tool_use,
)


def turns(transcript):
    return [step.head for context in transcript.contexts for step in context if is_turn(step)]


def bills(transcript):
    return [(reply.log.usage.input_tokens, reply.log.usage.output_tokens) for reply in turns(transcript)]


def written(log):
    transcript = read_value(log)
    return write(transcript, transcript.steps)


@pytest.mark.parametrize("name", APPLICATIONS)
def test_it_is_recognised_and_written_as_a_request_that_passes_the_check(name):
    transcript = read_value(APPLICATIONS[name])
    again = read_value(write(transcript, transcript.steps))
    assert (transcript.format, again.envelope.api) == (name, transcript.envelope.api)
    assert [(m.role, m.texts, m.calls) for m in again.messages] == [
        (m.role, m.texts, m.calls) for m in transcript.messages
    ]
    assert check_transcript(again, Catalog()).ok


def test_claude_code_lines_of_one_response_are_one_reply_with_the_final_usage():
    transcript = read_value([*CLAUDE_CODE, CLAUDE_CODE[-1]])
    assert (transcript.id, transcript.earlier, bills(transcript)) == ("s", (), [(123, 159), (123, 5)])
    assert written(CLAUDE_CODE) == {
        "model": "claude-opus-4-6",
        "max_tokens": 2000,
        "messages": [
            user([text("Fix the build.")]),
            assistant([tool_use("a"), tool_use("b")]),
            user([tool_result("a", "2 errors"), tool_result("b", "")]),
            assistant([text("Fixed.")]),
        ],
    }


def test_claude_code_bills_an_abandoned_branch_once_and_leaves_it_out():
    abandoned = [prompt_event("9", "8", "Delete it."), reply_event("10", "9", "m3", text("Gone."), output=7)]
    instead = [prompt_event("11", "8", "Ship it."), reply_event("12", "11", "m4", text("Done."), output=8)]
    transcript = read_value(CLAUDE_CODE + abandoned + instead)
    assert [output for _, output in bills(transcript)] == [159, 5, 7, 8]
    assert [m.text for m in transcript.messages if m.role == "user"] == ["Fix the build.", "Ship it."]


def test_claude_code_starts_again_at_a_compaction():
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "9", "parentUuid": None}
    after = [prompt_event("10", "9", "So far...", isCompactSummary=True), reply_event("11", "10", "m3", text("On."))]
    transcript = read_value([*CLAUDE_CODE, boundary, *after])
    assert ([m.text for m in transcript.messages], len(bills(transcript))) == (["So far...", "On."], 3)


def test_claude_code_keeps_a_subagent_out_of_the_main_context():
    aside = [prompt_event("x", None, "Search."), reply_event("y", "x", "m9", text("Found."))]
    log = [*CLAUDE_CODE[:4], *({**event, "isSidechain": True} for event in aside), *CLAUDE_CODE[4:]]
    assert (written(log), len(bills(read_value(log)))) == (written(CLAUDE_CODE), 3)


def test_codex_usage_finds_its_reply_wherever_it_is_logged():
    transcript = read_value(CODEX)
    assert (transcript.id, transcript.model) == ("run-1", "gpt-5")
    assert bills(transcript) == [(100, 10), (200, 10), (400, 10)]
    assert [len(step.results) for step in transcript.steps] == [0, 0, 2, 1, 0]
    assert written(CODEX)["instructions"] == "You write code."


def test_codex_bills_the_compaction_and_not_the_history_that_it_leaves():
    compacted = rollout("compacted", {"replacement_history": [said("user", "So far..."), said("assistant", "Yes.")]})
    after = [item(said("user", "Go on.")), item(said("assistant", "Done.")), token_count(50, 1250)]
    transcript = read_value([*CODEX, token_count(500, 1200), compacted, *after])
    assert [tokens for tokens, _ in bills(transcript)] == [100, 200, 400, 500, 50]
    assert [m.text for m in transcript.messages] == ["You write code.", "So far...", "Yes.", "Go on.", "Done."]


def test_codex_without_usage_still_has_turns():
    assert len(turns(read_value([event for event in CODEX if event["type"] != "event_msg"]))) == 3


def test_chatgpt_follows_the_live_path():
    messages = written(CHATGPT)["messages"]
    assert messages[:4] == [system("Be terse."), user("Hello"), assistant("Hi."), user("Draw a fox")]
    assert messages[4]["tool_calls"][0]["function"] == {"name": "dalle_text2im", "arguments": '{"input":"a red fox"}'}
    assert [message["content"] for message in messages[5:]] == ["[image]\nShown.", "Here it is."]
    assert [reply.text for reply in turns(read_value(CHATGPT))] == ["Hi.", "No.", "", "Here it is."]


def test_the_chain_outranks_the_clocks():
    log = [prompt_event("1", None, "Hi", timestamp=100.5), {**reply_event("2", "1", "m", text("Yo")), "timestamp": 100}]
    assert [message.log.timestamp for message in read_value(log).messages] == [100, 100]


def test_chatgpt_nodes_in_a_loop_are_refused():
    with pytest.raises(CtxError, match="loop"):
        read_value({"current_node": "a", "mapping": {"a": node("b", "user", "x"), "b": node("a", "user", "y")}})


def test_claude_ai_text_is_read_once():
    assert [(m.role, m.text) for m in read_value(CLAUDE_AI).messages] == [
        ("user", "Add these."),
        ("assistant", ""),
        ("tool", "2"),
        ("assistant", "It is 2."),
        ("user", "a,b\n\nThanks"),
    ]


def test_langchain_call_listed_twice_is_one_call():
    transcript = read_value(LANGCHAIN)
    reply = transcript.steps[2].head
    assert (len(reply.calls), reply.texts, reply.opaque) == (1, ("Checking.",), ())
    assert (transcript.model, bills(transcript)) == ("gpt-4o-mini", [(40, 7)])


@pytest.mark.parametrize(
    ("part", "texts", "media"),
    [
        ({"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Rules"}}, ("Rules",), 0),
        ({"image": {"format": "png", "source": {"bytes": "iVBORw0KGgo="}}}, (), 1),
        ({"inline_data": {"mime_type": "image/png", "data": "iVBORw0KGgo="}}, (), 1),
        ({"type": "image-url", "url": "https://example.com/a.png"}, (), 1),
    ],
)
def test_a_frameworks_message_can_hold_any_apis_parts(part, texts, media):
    (message,) = read_value([{"type": "human", "content": [part]}]).messages
    assert (message.texts, len(message.media)) == (texts, media)
