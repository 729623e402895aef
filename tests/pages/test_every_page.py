import pytest

from tests.builders import assistant, calling, jsonl, result, user
from tests.pages.conftest import assert_fits_phones
from tests.replay.logs import small_talk

MARKUP = (
    "</script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"><!--<a href=x>{{7*7}}"
)
COMMANDS = [
    ("replay", "-s", "tokens", "--max-tokens", 400),
    ("count",),
    ("count", "--by", "conversation", "--by", "model"),
    ("audit",),
]
BRIGHTNESS = "name => getComputedStyle(document.body)[name].match(/\\d+/g).reduce((sum, one) => sum + one / 3, 0)"


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: " ".join(map(str, command[:2])))
def test_on_a_dark_phone_text_stays_text_and_the_warnings_are_there(visit, command):
    opening = [user(f"订单号是 XG20240987 \x1b[31m\u202e {MARKUP} {'x' * 300}"), calling("c", name="<s>tool</s>")]
    closing = [user(f"{MARKUP[:60]} 订单号是多少？"), assistant("是 XG20240987")]
    chats = [
        {"id": "<i>" + MARKUP, "messages": [*opening, result("c", MARKUP), *small_talk(10), *closing]},
        {"id": "other", "model": "<s>mine</s>", "messages": small_talk(2)},
    ]
    log = f"{jsonl(chats[:1])}\n{{broken\n{jsonl(chats[1:])}"
    page = visit(*command, "--skip-bad", stdin=log, width=390, scheme="dark")

    warnings = [text.rstrip("\n") for text in page.finished.err.split("ctx: warning: ")[1:]]
    assert page.locator("#warnings li").all_text_contents() == warnings
    assert len(warnings) >= 2 and "<s>mine</s>" in page.inner_text("#warnings")

    assert page.title().endswith(f"ctx {command[0]}")
    assert not page.locator("img, main script, [href=x], s, i:not(.bar i)").count()
    text = page.inner_text("main")
    assert "{{7*7}}" in text or "<s>tool</s>" in text
    assert not {"\x1b", "\u202e"} & set(text)

    assert_fits_phones(page)
    assert page.evaluate(BRIGHTNESS, "backgroundColor") < 50 and page.evaluate(BRIGHTNESS, "color") > 200
