import pytest

import ctxcli
from ctxcli.core.transcript import Call, Message, Step
from ctxcli.formats import read_value
from ctxcli.replaying.retention import FactFinder, Texts, UserWords, step_kinds
from ctxcli.replaying.values import holds, plain, used_by
from tests.builders import assistant, calling, result, system, user

FILLER = [assistant("noted."), user("go on")]


def needed(*messages):
    *_, facts = FactFinder(read_value(list(messages)).steps, Texts()).each_turn()
    return {fact.text for fact in facts}


@pytest.mark.parametrize(
    ("said", "reply", "facts"),
    [
        ("my order is XG20240987", "Order XG20240987 has shipped.", {"XG20240987"}),
        ("mail me at a.b@example.com", "I wrote to a.b@example.com.", {"a.b@example.com"}),
        ("the limit is $1,500", "That is under 1500.", {"1500"}),
        ("it fails in src/app/jobs.py", "I will open src/app/jobs.py now.", {"src/app/jobs.py"}),
        ("we stay in Fort William", "Your room in Fort William is ready.", {"Fort William"}),
        ("ask for Priya", "I spoke to Priya Raman.", {"Priya"}),
        ("订单号是XG20240987，我叫林晓雯", "林晓雯，您的订单XG20240987已发货。", {"XG20240987", "林晓雯"}),
        ("请送到杭州市滨江区", "会送到杭州市滨江区。", {"杭州市滨江区"}),
        ("谢谢，明白了，请尽快发货", "谢谢，明白了，我们会尽快发货。", set()),
        ("the parcel has a Label and a label", "Here is the Label for it.", set()),
        ("the code is 148213", "Try 4821.", set()),
        ("我要清泉 R6 那一款", "订单里包含清泉 R6。", {"清泉 R6"}),
        ("货车只能走北门", "已备注：货车走北门。", {"货车", "北门"}),
        ("Sorry, use the north gate instead", "The van will come to the north gate.", {"north gate"}),
        ("order XG20240987. No, make it blue.", "The order XG20240987 comes in blue.", {"XG20240987", "blue"}),
        ("we are 4 adults now, at gate 12", "Booked for 4 adults. Go to gate 12.", {"4 adults", "gate 12"}),
        ("мы живём в городе Казань", "Доставка в город Казань завтра.", {"Казань"}),
        ("朝食はバイキングがいいです", "朝食がバイキングの宿です。", {"朝食", "バイキング"}),
        ("is the kitchen large?", "Keep it in the kitchen.", set()),
        ("nothing of note", "Your new ticket is TK-55802.", set()),
    ],
)
def test_a_value_or_name_from_earlier_is_needed(said, reply, facts):
    assert needed(user(said), *FILLER, assistant(reply)) == facts


def test_what_the_prompt_or_the_newest_messages_supply_is_not_needed():
    start = [system("The shop is S-100."), user("S-100, A-200, B-300 and C-400"), assistant("noted.")]
    newest = [user("check A-200"), calling("a"), result("a", "found B-300")]
    assert needed(*start, *newest, assistant("S-100, A-200, B-300 and C-400")) == {"C-400"}


def test_a_short_value_of_the_assistants_own_recurs_by_chance():
    said = "4G costs 3000, the pump 1299, and a cot is 120 cm. Your ticket is TK-55802."
    assert needed(user("prices?"), assistant(said), user("go on"), assistant(said)) == {"1299", "TK-55802"}
    assert {"4G", "3000", "120"} < needed(user(said), *FILLER, assistant(said))


def test_an_older_result_of_the_same_turn_is_not_among_the_newest():
    steps = [user("go"), calling("a"), result("a", "id P-111"), calling("b"), result("b", "id P-222")]
    assert needed(*steps, assistant("P-111 and P-222")) == {"P-111"}


def test_arguments_of_a_call_count_however_json_spells_them():
    found = result("a", '{"city": "\\u676d\\u5dde\\u5e02", "cabin": "economy", "due": "348.00", "log": "x\\nERR_42"}')
    arguments = {"to": ["杭州市"], "seat": {"cabin": "economy"}, "pay": 348.0, "run": "grep -r ERR_42 .\nls", "n": 1}
    call = calling("b", arguments=arguments)
    assert needed(user("go"), calling("a"), found, *FILLER, call) == {"杭州市", "economy", "348", "ERR_42"}


def test_a_value_must_stand_on_its_own():
    assert holds("订单4821号", "4821")
    assert holds("148213 and 4821", "4821")
    assert not holds("148213", "4821")


@pytest.mark.parametrize("unit", ["a", "1", "A", "Ab ", "1,", "a-", "\\", "杭", "QUJD+/", "/", "["])
def test_a_huge_reply_gives_no_huge_values(unit):
    text = unit * (200_000 // len(unit))
    values = used_by(Message("assistant", (plain(text),), (Call("a", "run", text),)), set())
    assert all(len(value) <= 80 for spellings in values for value in spellings)


OLD = "if retries > limit: return"
EDITS = [
    {"old_string": f"    {OLD}\n}}", "new_string": "pass"},
    {"edits": [{"oldText": OLD, "newText": "pass"}]},
    {"patch": f"*** Update File: a\n@@\n the line before it\n-    {OLD}\n+pass"},
    {"diff": f"<<<<<<< SEARCH\n{OLD}\n=======\nthe line before it\n>>>>>>> REPLACE"},
]


@pytest.mark.parametrize("edit", EDITS)
def test_the_lines_that_an_edit_replaces_are_needed(edit):
    read = [user("go"), calling("a"), result("a", f"the line before it\n  7\t{OLD}\n}}")]
    assert needed(*read, calling("b"), result("b", "ok"), calling("c", arguments=edit)) == {OLD}


def test_a_list_in_a_reply_is_not_a_patch():
    assert needed(user(OLD), *FILLER, assistant(f"-{OLD}")).isdisjoint([OLD])


def chat(number):
    offer = assistant("it has a 12-month warranty.")
    return [user(f"my order is XG{number}"), offer, *FILLER, assistant(f"XG{number}: 12-month warranty.")]


def test_a_conversations_facts_do_not_depend_on_the_others():
    def counts(chats):
        row = ctxcli.replay(chats, strategy="tokens", max_tokens=40, stable=True)["strategies"][1]
        return row["facts_needed"], row["facts_kept"]

    chats = [chat(n) for n in range(100, 112)]
    assert counts(chats) == tuple(map(sum, zip(*(counts([one]) for one in chats), strict=True)))


@pytest.mark.parametrize(
    ("note", "kept"),
    [
        ("", 2),
        ("User: Never push to main.", 4),
        ("User: never push to main\nUser: 不要改配置", 7),
        ("main to push never", 2),
        ("User: and what comes next", 2),
    ],
)
def test_the_users_words_are_kept_by_their_message_or_by_a_quotation(note, kept):
    said = ["Never push to main. 不要改配置。", "please use the helper", "and what comes next"]
    steps = read_value([message for text in said for message in (user(text), assistant("ok"))]).steps
    written = {Step((Message("user", (note,)),))}
    assert UserWords(steps, step_kinds(steps)).kept(5, {*steps[2:5], *written}, written) == (kept, 7)
