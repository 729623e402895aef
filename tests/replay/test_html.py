import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.builders import SAMPLES, assistant, user
from tests.replay.logs import small_talk

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = "</script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"><!--<a href=x>"
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--virtual-time-budget=10000", "--dump-dom"),
)


class Dom(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts, self._tag = [], {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._tag = tag

    def handle_data(self, data):
        self.texts.setdefault(self._tag, []).append(data)

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]

    @property
    def charts(self):
        return {div["id"] for div in self.all("div") if "js-plotly-plot" in div.get("class", "")}


def rendered(path):
    if CHROMIUM is None:
        pytest.skip("Chromium is not on PATH")
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *_FLAGS, *as_root, f"--user-data-dir={Path('profile').resolve()}", path.resolve().as_uri()]
    dom = Dom(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode())
    assert dom.all("body")[0].get("data-drawn") == "yes"
    return dom


def assert_inert(dom):
    assert dom.texts["title"][0].startswith("ctx ")
    assert (len(dom.all("script")), dom.all("img"), dom.all("a"), dom.all("link")) == (4, [], [], [])
    assert not any("src" in script for script in dom.all("script"))


@pytest.fixture
def hostile():
    opening = [user(f"订单号是 XG20240987 {MARKUP}"), assistant("好的")]
    closing = [user(f"{MARKUP[:60]} 订单号是多少？"), assistant("是 XG20240987")]
    return {"id": MARKUP, "messages": [*opening, *small_talk(20), *closing]}


def test_the_replay_page_draws_every_chart_and_keeps_text_as_text(ctx, hostile):
    assert ctx("replay", "-s", "window", "--html", "page.html", stdin=hostile).status == 0
    dom = rendered(Path("page.html"))
    assert dom.charts == {"frontier", "tokens", "map", "costs", "roles"}
    assert f"{MARKUP[:60]} 订单号是多少？" in dom.texts["td"]
    assert "held a lost fact" in dom.texts["text"]
    assert_inert(dom)


def test_the_count_page_draws_every_chart_and_keeps_text_as_text(ctx, hostile):
    flags = ("-m", "gpt-4o", "-m", "<a href=x>mine</a>", "--input-price", 1, "--output-price", 2)
    assert ctx("count", *flags, "--html", "page.html", stdin=hostile).status == 0
    dom = rendered(Path("page.html"))
    assert dom.charts == {"roles", "costs"}
    assert {"user", "assistant", "<a href=x>mine</a>"} <= set(dom.texts["text"])
    assert_inert(dom)


def test_a_page_with_no_prices_no_facts_and_no_trimming_still_draws(ctx):
    assert ctx("replay", "-s", "none", "-m", "my-own", "--html", "page.html", stdin=small_talk(1)).status == 0
    assert "The price is unknown." in rendered(Path("page.html")).texts["text"]


def test_the_map_shows_what_turn_shows(ctx):
    flags = ("-s", "mask", "--max-tokens", 3500, "--no-stable", "--turn", 9, "--json", "--html", "page.html")
    turn = ctx("replay", SAMPLES / "agent-tools.jsonl", *flags).json["strategies"][1]["turn"]
    data = json.loads(Dom(Path("page.html").read_text("utf-8")).texts["script"][0])
    fates = {line["message"]: line["fate"] for line in turn["sent"] + turn["dropped"]}
    drawn = data["conversations"][0]["map"]["fates"][0][8].rstrip()
    assert [("kept", "shortened", "dropped")[int(digit)] for digit in drawn] == [fates[n] for n in sorted(fates)]
    assert "shortened" in fates.values()


def test_the_page_does_not_change_what_count_prints(ctx):
    flags = (SAMPLES / "support-zh.jsonl", "--total")
    assert ctx("count", *flags, "--html", "page.html").out == ctx("count", *flags).out
    assert f"{ctx('count', *flags).json['input_tokens']:,} tokens in" in Path("page.html").read_text("utf-8")
