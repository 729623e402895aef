"""Which fact of a later conversation replaces which of an earlier one."""

import pytest

from tests.builders import assistant, user

OWN_PHONE, NEW_PHONE = "07700 900461", "07700 900999"
APART = [
    ("The hotel must not cost more than £120 a night.", "Flights must not cost more than £400.", "£120", "£400"),
    ("My budget is £300 at most.", "Never charge my card more than £50 without asking.", "£300", "£50"),
    ("For the hotel, my budget is £120.", "For flights, my budget is £400.", "£120", "£400"),
    ("Book a hotel, but never pay over £120.", "Book a taxi, but never pay over £40.", "£120", "£40"),
    ("酒店每晚不能超过500元。", "机票不能超过2000元。", "500元", "2000元"),
    ("我的预算最多3000元。", "没问过我，扣款不能超过200元。", "3000元", "200元"),
    ("My billing address is 4 Oak Lane.", "My shipping address is 9 Elm Road.", "4 Oak Lane", "9 Elm Road"),
    ("My email is ann@example.com.", "My work email address is a@example.org.", "ann@example.com", "a@example.org"),
    ("我的电话是13800138000。", "水管工的电话是13900139000。", "13800138000", "13900139000"),
    ("我的手机号是13800138000。", "我妈妈的手机号是13900139000。", "13800138000", "13900139000"),
    ("账单地址是杭州市青禾路12号。", "收货地址是杭州市望澜街8号。", "青禾路", "望澜街"),
    ("我叫王芳。", "收件人是李明。", "王芳", "李明"),
    *(
        (f"My phone is {OWN_PHONE}.", f"{lead} {NEW_PHONE}.", OWN_PHONE, NEW_PHONE)
        for lead in (
            *("My plumber's phone is", "My plumber's mobile phone number is", "Call my plumber on"),
            *("The phone number for the hotel is", "Her number is"),
        )
    ),
]
REPLACED = [
    ("My budget is £300 at most.", "Actually, my budget has gone up to £450.", "£300", "£450"),
    ("I cannot spend more than £300.", "I got a bonus, so my new budget is £1,450.", "£300", "£1,450"),
    ("The hotel must not cost more than £120.", "My budget for the hotel is now £150.", "£120", "£150"),
    ("我的预算最多3000元。", "预算提高到5000元。", "3000元", "5000元"),
    ("酒店不能超过500元。", "酒店的预算改成800元。", "500元", "800元"),
    ("My shipping address is 4 Oak Lane.", "I moved. My new address is 9 Elm Road.", "4 Oak Lane", "9 Elm Road"),
    ("My address is 4 Oak Lane.", "Please send my order to 9 Elm Road.", "4 Oak Lane", "9 Elm Road"),
    ("我的电话是13800138000。", "我的新手机号是13900139000。", "13800138000", "13900139000"),
    ("收货地址是杭州市青禾路12号。", "请把地址改成杭州市望澜街8号。", "青禾路", "望澜街"),
    (f"My plumber's phone is {OWN_PHONE}.", f"My plumber's new number is {NEW_PHONE}.", OWN_PHONE, NEW_PHONE),
    ("My order number is LRH-48213.", "My order number is LRH-50977.", "LRH-48213", "LRH-50977"),
    *(
        (f"My phone is {OWN_PHONE}.", f"{lead} {NEW_PHONE}.", OWN_PHONE, NEW_PHONE)
        for lead in ("My mobile is", "My new number is", "Here's my phone number:", "You can reach me on")
    ),
]


@pytest.fixture
def remembered(ctx):
    def note_after(*conversations):
        for said in (*conversations, "Hello again."):
            messages = [user(said)] if isinstance(said, str) else said
            done = ctx("trim", "--memory", "m.db", "--user", "ann", "--summary-days", 0, stdin=messages)
        return done.json[0]["content"]

    return note_after


@pytest.mark.parametrize(("first", "second", "old", "new"), APART)
def test_facts_about_different_things_both_stay(remembered, first, second, old, new):
    note = remembered(first, second)
    assert old in note and new in note


@pytest.mark.parametrize(("first", "second", "old", "new"), REPLACED)
def test_a_newer_value_of_the_same_thing_replaces_the_older(remembered, first, second, old, new):
    note = remembered(first, second)
    assert old not in note and new in note


def test_the_note_says_whose_number_it_is(remembered):
    note = remembered(f"My phone number is {OWN_PHONE}.", f"My plumber's phone number is {NEW_PHONE}.")
    assert f"phone number: {OWN_PHONE}" in note and f"plumber's phone: {NEW_PHONE}" in note


def test_correcting_a_billing_address_leaves_the_usual_one(remembered):
    change = [user("My billing address is 9 Elm Road."), assistant("Noted."), user("Sorry, change it to 7 Ash Road.")]
    note = remembered("My address is 4 Oak Lane.", change)
    assert "4 Oak Lane" in note and "billing address: 7 Ash Road" in note and "Elm" not in note


@pytest.mark.parametrize("date", ["2099-01-01T00:00:00Z", "9999-12-31T23:59:59-12:00", "0001-01-01T00:00:00+12:00"])
def test_an_impossible_date_neither_pins_a_fact_nor_breaks_show(ctx, remembered, date):
    dated = [user(f"My phone is {OWN_PHONE}.", timestamp=date)]
    remembered(dated)
    assert ctx("memory", "show", "--memory", "m.db", "--user", "ann", "--json").json["facts"][0]["value"] == OWN_PHONE
    note = remembered(f"My phone is {NEW_PHONE}.", dated)
    assert NEW_PHONE in note and OWN_PHONE not in note
