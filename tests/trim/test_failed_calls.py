import json

import pytest

import ctxcli
from ctxcli.engine.notes.machine_output import reports_failure
from tests.builders import assistant, calling, result, system, user
from tests.trim.chats import small_talk, summaries

ORDER = {"order_id": "XG20240987"}
CALL = 'tool cancel_order(order_id="XG20240987")'


def cancelling(*outputs):
    steps = [
        message
        for number, output in enumerate(outputs)
        for message in (calling(f"c{number}", name="cancel_order", arguments=ORDER), result(f"c{number}", output))
    ]
    return [system("You are a shop's assistant."), user("Cancel my last order."), *steps, *later()]


def later():
    return [assistant("Anything else?"), *small_talk(12), user("Go ahead.")]


def calls_noted(messages):
    (note,) = summaries(messages)
    return [line.partition(" -> ")[0] for line in note.split("\n") if line.startswith("tool ")]


@pytest.mark.parametrize(
    "output",
    [
        "Error: the parcel has left",
        "ERROR (409): conflict",
        "Error 500",
        "Error executing tool cancel_order: too late",
        "Failed to cancel the order",
        "requests.exceptions.ConnectionError: refused",
        "Traceback (most recent call last):\n  File",
        "<tool_use_error>No such order</tool_use_error>",
        "取消失败：包裹已发出",
        '{"error": {"code": 409}}',
        '{"success": false}',
        '{"status": "error", "message": "too late"}',
    ],
)
def test_results_that_report_a_failure(output):
    assert reports_failure(output)


@pytest.mark.parametrize(
    "output",
    [
        "",
        "Cancelled",
        "Error handling guide, page 3",
        "12:00 started\n12:01 Error: disk full",
        '{"error": null, "refund": 30}',
        '{"payment": "PY1002", "status": "failed"}',
        '[{"error": "an entry in a log"}]',
        '{"error": "cut sho',
    ],
)
def test_results_that_only_mention_one(output):
    assert not reports_failure(output)


def test_a_failed_call_is_noted_as_failed_and_stays_so_in_a_merged_summary():
    once = ctxcli.trim(cancelling("Error: the parcel has left"), strategy="summary")
    twice = ctxcli.trim([*once, *later()], strategy="summary")
    assert summaries(once) != summaries(twice)
    assert calls_noted(once) == calls_noted(twice) == [f"{CALL} failed"]


def test_a_failure_is_not_shown_without_the_retry_that_made_it_good():
    trimmed = ctxcli.trim(cancelling("Error: timed out", "Done"), strategy="summary")
    assert calls_noted(trimmed)[-1] == CALL


def test_anthropics_flag_marks_a_failure_whatever_the_text():
    call = {"type": "tool_use", "id": "c0", "name": "cancel_order", "input": ORDER}
    refusal = {"type": "tool_result", "tool_use_id": "c0", "content": "The parcel has left.", "is_error": True}
    messages = [user("Cancel my last order."), assistant([call]), user([refusal]), *later()]
    trimmed = ctxcli.trim({"model": "claude-sonnet-4-5", "max_tokens": 500, "messages": messages}, strategy="summary")
    assert json.dumps(f"{CALL} failed")[1:-1] in json.dumps(trimmed)


def test_a_masked_failure_stays_a_failure():
    failure = "Error: the parcel has left the warehouse. " + "Ask the carrier to send it back. " * 9
    masked = ctxcli.trim(cancelling(*[failure] * 4), strategy="mask")
    assert masked[3]["content"].startswith("[ctx masked cancel_order error, ")
    assert set(calls_noted(ctxcli.trim(masked, strategy="summary"))) == {f"{CALL} failed"}
