import shlex
from itertools import combinations
from pathlib import Path

import pytest

from ctxcli.replaying import play
from ctxcli.replaying import result as result_module
from ctxcli.report.html import page as page_module
from tests.builders import assistant, calling, jsonl, result, user
from tests.pages.conftest import assert_fits_phones, rows, settled, traces
from tests.replay.logs import row_of, small_talk, support_chat

WINDOW = ("-s", "tokens", "--max-tokens", 300, "--no-stable")
KEPT, SHORTENED, QUOTED, DROPPED = range(4)


def forgetful(name, facts=1, turns=10):
    """The codes are given in one long message, and all needed at the last turn."""
    codes = ", ".join(f"{name.upper()}{7000 + n}" for n in range(facts))
    opening = [
        user(f"{name}. {'let me explain. ' * 40}my codes are {codes}. That is the end of it."),
        assistant("thank you."),
    ]
    return {"id": name, "messages": [*opening, *small_talk(turns), user("which codes?"), assistant(codes)]}


def choose(page, name, **option):
    page.select_option(f"[name={name}]", **option)
    return settled(page)


def conversation(page, name):
    titles = page.locator("[name=conversation] option").all_inner_texts()
    return choose(page, "conversation", index=[title.split(".")[0] for title in titles].index(name))


def open_turn(page, turn):
    page.fill("[name=turn]", str(turn))
    page.press("[name=turn]", "Enter")
    return settled(page)


def test_the_first_screen_has_the_decision_and_a_command_that_names_every_file(visit):
    folder = Path("a-folder-with-a-long-name/" * 5)
    folder.mkdir(parents=True)
    paths = [folder / f"monday-{n}.jsonl" for n in range(4)]
    for n, path in enumerate(paths):
        path.write_text(jsonl(support_chat(f"XG2024100{n}", 20)))
    page = visit("replay", *paths, "-s", "summary", "--stable", "--max-tokens", 600, "--cache", "off", "--json")
    none, row = page.finished.json["strategies"]
    header = page.inner_text("header")
    assert "Use summary (stable, 600 tokens)" in header and "It loses none of the 4 needed facts found" in header
    assert page.finished.json["rule"] in header and page.title().startswith("monday-0.jsonl, monday-1.jsonl")
    saved = float(page.inner_text(".tile.good strong").lstrip("$"))
    assert saved == pytest.approx(none["cost_usd"] - row["net_cost_usd"], rel=0.01)
    assert "A needed fact is" in header and "It cuts seldom" in header
    assert page.locator("header button").bounding_box()["y"] < 800
    page.click("header button")
    page.wait_for_selector("header button:text('Copied')")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == page.finished.json["recommended"]["command"] and set(map(str, paths)) < set(shlex.split(copied))
    names = page.locator("[name=conversation] option").all_inner_texts()
    assert all(name.startswith("my order number is") for name in names) and len(set(names)) == 4
    assert_fits_phones(page)


def visit_masked_and_summarised(visit):
    Path("ctx.toml").write_text('[strategies.both]\nstages = [{ name = "mask", keep = 1 }, "summary"]\n')
    steps = [message for n in range(3) for message in (calling(f"c{n}"), result(f"c{n}", f"row {n}\n" * 150))]
    log = [*support_chat(turns=20), user("look it up"), *steps, assistant("done"), *small_talk(1)]
    return visit("replay", "-s", "both", "--max-tokens", 1300, "--no-stable", "--turn", 26, "--json", stdin=log)


def test_a_turn_shows_the_request_as_sent_beside_what_was_removed_and_why(visit):
    page = open_turn(visit_masked_and_summarised(visit), 26)
    turn = page.finished.json["strategies"][1]["turn"]
    page.evaluate("document.querySelectorAll('#request details').forEach(one => one.open = true)")
    page.wait_for_selector("#request details:not(:has(pre))", state="detached")
    for column, messages in (("#sent", turn["sent"]), ("#removed", turn["dropped"])):
        texts = page.locator(f"{column} pre:not(.original pre)").all_text_contents()
        assert texts == [message["text"] for message in messages]
        assert all(
            f"{m['stage']}: {m['reason']}" in page.inner_text(column) for m in messages if m["stage"] and m["message"]
        )
    assert turn["dropped"] and {"kept", "shortened", "added"} <= {message["fate"] for message in turn["sent"]}
    assert page.locator("#sent .original pre").first.text_content() == "row 0\n" * 150
    drawn = [fate for fate in traces(page, "map")[0]["z"][25] if fate is not None]
    fates = {message["message"]: message["fate"] for message in turn["sent"] + turn["dropped"] if message["message"]}
    assert [("kept", "shortened", "dropped", "dropped")[fate] for fate in drawn] == [fates[n] for n in sorted(fates)]


def test_the_map_tells_a_quoted_message_from_a_dropped_one_and_none_keeps_all(visit):
    page = visit_masked_and_summarised(visit)
    note, last = page.inner_text("#sent .added"), traces(page, "map")[0]["z"][-1]
    assert {KEPT, SHORTENED, QUOTED, DROPPED} <= set(last)
    quoted, dropped = (set(page.locator(f"#removed .{fate} pre").all_inner_texts()) for fate in ("quoted", "dropped"))
    assert last.count(QUOTED) == page.locator("#removed .quoted").count()
    assert all(text.split(". ")[0] in note for text in quoted) and not any(text in note for text in dropped)
    untrimmed = traces(choose(page, "row", label="none"), "map")[0]["z"]
    assert untrimmed[-1][:-1] == [KEPT] * (len(last) - 1)


def visit_forgetful(visit):
    chats = [forgetful("many", facts=230), *(forgetful(f"chat{letter}x", turns=9) for letter in "abcde")]
    return visit("replay", *WINDOW, "--json", stdin=jsonl(chats))


def test_every_lost_fact_of_the_chosen_conversation_leads_to_its_message_and_turn(visit):
    page = visit_forgetful(visit)
    row = row_of(page.finished.json, "tokens")
    assert row["facts_needed"] - row["facts_kept"] == 235
    assert len(rows(page, "#lost")) == 230
    assert [traces(page, "map")[1][key] for key in ("x", "y", "text")] == [[1], [12], [230]]
    conversation(page, "chatex")
    assert [lost["fact"] for lost in rows(page, "#lost")] == ["CHATEX7000"]
    assert traces(page, "map")[1]["y"] == [11]
    open_turn(page, 2).click("#lost td a")
    assert settled(page).input_value("[name=turn]") == "11"
    assert page.inner_text("#lacked mark") == "CHATEX7000" and page.is_visible("#lacked mark"), "though it is folded"
    assert "the tokens stage dropped its message" in page.inner_text("#lacked")
    page.click("#lacked summary")
    assert page.text_content("#lacked pre") == forgetful("chatex")["messages"][0]["content"]
    assert_fits_phones(page)


def test_the_keyboard_alone_reaches_a_lost_fact_another_turn_and_another_strategy(visit):
    page = conversation(visit_forgetful(visit), "chatax")
    page.focus("header a")

    def tab_to(selector, key="Tab"):
        for _ in range(40):
            page.keyboard.press(key)
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return page.keyboard
        raise AssertionError(f"{selector} is out of reach")

    tab_to("#lost td a").press("Enter")
    assert settled(page).evaluate("document.activeElement.id") == "turn"
    tab_to("[data-step='-1']").press("Enter")
    assert settled(page).input_value("[name=turn]") == "10"
    tab_to("[name=row]", "Shift+Tab").press("ArrowUp")
    assert "Removed: 0 messages" in settled(page).inner_text("#request")


def test_after_back_the_dropdowns_name_what_is_drawn(visit):
    page = visit_forgetful(visit)

    def state():
        curves = traces(settled(page), "tokens")
        name = page.input_value("[name=conversation]").split(".")[0]
        return name, len(curves[0]["y"]), page.input_value("[name=row]"), len(curves)

    choose(conversation(page, "chatax"), "row", label="none")
    page.goto("about:blank")
    page.go_back()
    assert state() == ("chatax", 11, "none", 1)
    page.go_back()
    assert state() == ("chatax", 11, "tokens (per turn)", 2)
    page.go_back()
    assert state() == ("many", 12, "tokens (per turn)", 2)


def test_each_point_selects_itself_and_agrees_with_its_line_of_the_table(visit):
    budgets = [word for budget in (500, 800, 1100) for word in ("--max-tokens", budget)]
    page = visit("replay", "-s", "tokens", *budgets, "--stable", "--cache", "off", stdin=support_chat())
    page.locator("#frontier").scroll_into_view_if_needed()
    table, points = rows(page, "#strategies"), page.locator("#frontier .trace:first-child .point").all()
    boxes = [point.bounding_box() for point in points]
    glyphs = {"square": "■", "diamond": "◆", "circle": "●"}
    for line, box, symbol in zip(table, boxes, traces(page, "frontier")[0]["marker"]["symbol"], strict=True):
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.wait_for_selector(f"#frontier .hovertext:has-text('score {line['score']}')")
        with page.expect_event("framenavigated"):
            page.mouse.down()
            page.mouse.up()
        assert (line["budget"] or "none") in settled(page).input_value("[name=row]")
        assert line["strategy"][0] == glyphs[symbol]
        assert f"{glyphs[symbol]} {line['cuts'] or 'none'}" in page.inner_text("#strategies .key")


def test_tied_strategies_keep_the_axes_to_what_is_possible(visit):
    page = visit("replay", "-s", "window", "-s", "tokens", "--max-tokens", 90_000, stdin=small_talk(1))
    dollars, shares = page.evaluate("['xaxis', 'yaxis'].map(name => frontier.layout[name].range)")
    assert 0 < dollars[0] < dollars[1] < 0.1 and 0 <= shares[0] < 1 <= shares[1] < 1.01
    assert page.inner_text("h1") == "Trimming is not worth it at this budget"


def test_sampling_is_said_and_the_buttons_go_to_sampled_turns(visit, monkeypatch):
    monkeypatch.setattr(play, "SAMPLED_ABOVE", 50)
    page = visit("replay", *WINDOW, "-m", "unpriced", stdin=support_chat(turns=75))
    assert "The cost is unknown." in page.text_content("#costs")
    assert "estimated from a sample" in page.inner_text("header")
    skipped = [line["turn"] for line in rows(page, "#turns") if line["lost facts"] == "not sampled"][-1]
    assert "--exact" in open_turn(page, skipped).inner_text("#request")
    page.click("[data-step='1']")
    assert settled(page).locator("#sent .message").count()


def test_conversations_that_do_not_fit_on_the_page_are_owned_up_to(ctx, monkeypatch):
    log = jsonl(
        [
            *({"id": f"talk{n}", "messages": [user(f"talk{n}"), *small_talk(25 + n)[1:]]} for n in range(5)),
            forgetful("forgets"),
        ]
    )
    monkeypatch.setattr(result_module, "_MOST_TURNS", 100)
    ctx("replay", *WINDOW, "--html", "few.html", stdin=log)
    options = "".join(f"<option>{name}</option>" for name in ("talk4", "talk3", "talk2"))
    assert f"{options}<option>forgets. let me" in Path("few.html").read_text("utf-8")
    monkeypatch.setattr(page_module, "_MOST_PACKED", 1)
    ctx("replay", *WINDOW, "--html", "one.html", stdin=log)
    page = Path("one.html").read_text("utf-8")
    assert "room for 1 of the 6 conversations" in page and '"lostInAll": [0, 1]' in page


def test_the_page_grows_with_the_log_and_not_with_its_square(ctx):
    def size(turns):
        ctx("replay", "-s", "auto", "--stable", "--max-tokens", 1000, "--html", "page.html", stdin=small_talk(turns))
        return Path("page.html").stat().st_size

    assert size(120) - size(1) < 2 * len(jsonl(small_talk(120)))


def test_counts_of_lost_facts_do_not_overlap_on_a_phone(visit):
    pairs = [f"AB{7000 + n} and CD{7000 + n}" for n in range(12)]
    given = [message for pair in pairs for message in (user(f"my codes are {pair}."), assistant("thank you."))]
    asked = [message for pair in pairs for message in (user("which codes?"), assistant(pair))]
    page = visit("replay", *WINDOW, stdin=[*given, *small_talk(40), *asked])
    page.set_viewport_size({"width": 360, "height": 740})
    page.reload()
    boxes = settled(page).eval_on_selector_all("#map .textpoint text", "all => all.map(t => t.getBoundingClientRect())")
    assert boxes
    for a, b in combinations(boxes, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
