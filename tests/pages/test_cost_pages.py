"""The pages of `count`, `count --by` and `audit`."""

import pytest

from tests.builders import SAMPLES, assistant, calling, jsonl, result, user
from tests.pages.conftest import assert_fits_phones, rows, settled, traces
from tests.replay.logs import small_talk

AGENT = SAMPLES / "coding-agent.jsonl"
BOUNDARY = {"type": "system", "subtype": "compact_boundary", "logicalParentUuid": "5"}
USAGE = {
    "input_tokens": 900,
    "cache_read_input_tokens": 8000,
    "cache_creation_input_tokens": 2000,
    "output_tokens": 300,
}
BILLED = {"model": "claude-sonnet-4-6", "usage": USAGE}
PARTS = {"input": "new input", "cache_read": "cache read", "cache_write": "cache write", "output": "output"}


def dollars(text):
    return pytest.approx(float(text.lstrip("$")), abs=0.0006)


def test_one_costly_chat_among_many_cheap_ones_comes_first_and_names_the_model(visit):
    chats = [{"id": f"cheap-{n}", "model": "gpt-4o-mini", "messages": small_talk(3)} for n in range(55)]
    page = visit("count", stdin=jsonl([*chats, {"id": "costly", "model": "o1-pro", "messages": small_talk(1)}]))
    assert rows(page, "#ranking")[0]["conversation"].endswith("costly")
    assert "o1-pro, gpt-4o-mini" in page.inner_text("header")
    page.click("#ranking tr:has(.note:text-is('cheap-3')) a")
    assert (len(rows(settled(page), "#turns")), len(rows(page, "#largest"))) == (3, 6)
    page.go_back()
    assert (len(rows(settled(page), "#largest")), len(traces(page, "roles")[0]["y"])) == (2, 1)


def compacted_session():
    call = {"type": "tool_use", "id": "c1", "name": "read_file", "input": {"path": "<b>big.txt"}}
    answer = {"type": "tool_result", "tool_use_id": "c1", "content": "many words " * 900}
    said = [
        *small_talk(1),
        user("read it"),
        assistant([call]),
        user([answer]),
        assistant("ok"),
        None,
        *small_talk(1, 1),
    ]
    log = [
        {"sessionId": "one", "uuid": str(n), "parentUuid": str(n - 1) if n and message else None}
        | ({"type": message["role"], "message": message | {"id": f"m{n}", **BILLED}} if message else BOUNDARY)
        for n, message in enumerate(said)
    ]
    return jsonl(log)


def test_cost_is_split_in_four_in_all_and_at_each_turn(visit):
    page = visit("count", "--json", stdin=compacted_session())
    count, table = page.finished.json, rows(page, "#turns")
    assert list(count["cost"].values()) == list(map(dollars, page.locator("#split strong").all_inner_texts()))
    drawn = {trace["name"]: trace["y"] for trace in traces(page, "costs")}
    for key, name in PARTS.items():
        assert [turn["cost"][key] for turn in count["turns"]] == drawn[name] == [dollars(row[name]) for row in table]


def test_a_large_message_from_before_a_compaction_is_tied_to_its_turn_and_tool(ctx, visit):
    page = visit("count", "--json", stdin=compacted_session())
    largest = rows(page, "#largest")[0]
    assert (largest["from"], largest["turn"]) == ("read_file result (<b>big.txt)", "3")
    assert "read_file result" in ctx("count", stdin=compacted_session()).out
    assert rows(page, "#turns")[3]["change"] == "compacted or rewound"
    assert page.evaluate("roles.layout.shapes.map(shape => [shape.name, shape.x0])") == [["compaction", 3.5]]
    page.click("#largest a >> nth=0")
    assert settled(page).evaluate("document.activeElement.id") == "turn-3"


def test_a_jump_names_its_cause_on_hover_and_the_tab_names_the_log(visit):
    read = [user("Read it"), calling("c", name="<b>read"), result("c", "many words " * 900), assistant("Done.")]
    page = visit("count", stdin=[*small_talk(3), *read])
    assert page.title() == f"{page.finished.out.partition(': ')[0]} · ctx count"
    assert "<b>read result" in rows(page, "#turns")[4]["change"]
    page.locator("#roles .scatterlayer .point").last.scroll_into_view_if_needed()
    page.locator("#roles .barlayer .point").last.hover(force=True)
    assert "<b>read result" in page.wait_for_selector("#roles .hoverlayer .legend").text_content()
    assert_fits_phones(page)


def test_the_groups_page_has_the_figures_of_the_json(visit):
    page = visit("count", AGENT, "--by", "day", "--json")
    *days, total = rows(page, "#groups")
    assert [(g["day"], g["cost_usd"]) for g in page.finished.lines] == [
        (d["day"].rstrip(" *"), dollars(d["cost"])) for d in days
    ]
    assert page.title() == "coding-agent.jsonl · ctx count"
    assert len(days) == 2 and sum(group["cost_usd"] for group in page.finished.lines) == dollars(total["cost"])


def test_the_audit_page_has_every_finding_and_tool(visit):
    page = visit("audit", AGENT, "--json")
    audit = page.finished.json
    assert audit["avoidable_usd"] == dollars(page.inner_text("h1 em"))
    for change, text in zip(audit["changes"], page.locator("#changes .finding").all_inner_texts(), strict=True):
        assert change["change"] in text and change["where"] in text
    for finding in audit["findings"]:
        assert finding["examples"][0]["detail"] in page.inner_text("main")
    assert page.title() == "coding-agent.jsonl · ctx audit"
    assert [row["tool"] for row in rows(page, "#tools")] == [tool["name"] for tool in audit["tools"]]


@pytest.mark.parametrize("command", [("count",), ("count", "--by", "day"), ("audit",)])
def test_a_span_with_no_request_gives_a_page_that_says_so(visit, command):
    assert "no request was made" in visit(*command, AGENT, "--since", "2040-01-01").inner_text("#warnings")


def test_the_page_does_not_change_what_count_prints(ctx):
    flags = (SAMPLES / "support-zh.jsonl", "--total")
    assert ctx("count", *flags, "--html", "page.html").out == ctx("count", *flags).out
