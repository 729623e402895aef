import pytest

from ctxcli.formats import read_value
from tests.formats.samples import item, rollout, said


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize(
    ("log", "title"),
    [
        ([{"role": "system", "content": "Be brief."}, user(" Where is\nmy order? "), user("Hi")], "Where is my order?"),
        ([user("退" * 200)], "退" * 79 + "…"),
        ([user("<environment_context>cwd</environment_context>"), user("Fix the cart.")], "Fix the cart."),
        ([user("<system-reminder>\nRules\n</system-reminder>\nFix the cart.")], "Fix the cart."),
        ([user("<b>Help</b> me")], "<b>Help</b> me"),
        ({"title": "Late parcel", "messages": [user("Hello")]}, "Late parcel"),
        ([{"role": "assistant", "content": "Hello"}], None),
        (
            [
                {"type": "user", "parentUuid": None, "message": user("Hello")},
                {"type": "custom-title", "customTitle": "Cart", "sessionId": "s"},
                {"type": "ai-title", "aiTitle": "A greeting", "sessionId": "s"},
            ],
            "Cart",
        ),
    ],
)
def test_a_title_is_the_logs_own_or_the_users_first_words(log, title):
    assert read_value(log).title == title


def test_codex_takes_the_request_after_an_editors_context():
    typed = {"type": "user_message", "message": "# Open tabs: a.py\n\n## My request for Codex:\nFix the build."}
    assert read_value([rollout("event_msg", typed), item(said("assistant", "Fixed."))]).title == "Fix the build."
