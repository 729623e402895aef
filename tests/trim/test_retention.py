"""A floor under the fitted weights and the classifier, on made-up chats that neither was trained on."""

import json
import random
from statistics import mean

import pytest

import ctxcli
from tests.builders import assistant, calling, result, system, user
from tests.trim.chats import small_talk, summaries, text_of

# Each story is an exchange, and a later one that changes its outcome.
STORIES = {
    "en": [
        [
            ("Put me down for the Tuesday pottery class", "You're booked into pottery on Tuesday."),
            ("my shifts changed so I'll do the weekend one", "Moved. I've cancelled your weekday place."),
        ],
        [
            ("I was fined for a book I did bring back", "I've asked for that fine to be removed."),
            ("Heard anything yet?", "Your appeal was turned down, so you still owe it."),
        ],
        [
            ("Send my new card to the office please", "I'll post it to your work address."),
            ("Actually I've left that job, I'll collect it myself", "Done, we'll hold it at the desk for you."),
        ],
    ],
    "zh": [
        [
            ("帮我报周二的陶艺课", "已为您报上周二的陶艺课。"),
            ("我排班变了，改上周末那期吧", "已帮您改好，原来的名额取消了。"),
        ],
        [
            ("书我明明还了，怎么还罚我钱", "我已为您申请撤销这笔罚款。"),
            ("有消息了吗", "您的申诉没有通过，这笔钱还是得交。"),
        ],
        [
            ("新卡寄到我单位吧", "好的，会寄到您的单位。"),
            ("我离职了，还是自己去拿", "已改为自取，给您留在服务台。"),
        ],
    ],
}
GENERAL = {
    "en": (
        ["atlases", "vinyl records", "telescopes", "board games", "sewing machines", "audiobooks", "comics", "tripods"],
        [
            ("How long can {0} be borrowed?", "Usually {1} days, and loans can be renewed twice."),
            ("where are the {0} kept", "They are in aisle {1}, near the Whitcombe Gallery."),
            ("Is there a deposit on {0}?", "The standard deposit is ${1} for adults and half that for students."),
            ("Do all branches stock {0}?", "About {1} branches do, including Harrowgate and Pellham."),
        ],
    ),
    "zh": (
        ["地图册", "黑胶唱片", "望远镜", "桌游", "缝纫机", "有声书", "漫画", "三脚架"],
        [
            ("{0}一般能借多久？", "通常是{1}天，可以续借两次。"),
            ("{0}放在哪里", "在第{1}排书架，靠近翰墨展厅。"),
            ("借{0}要押金吗？", "成人押金一般是{1}元，学生减半。"),
            ("每个分馆都有{0}吗？", "大约{1}个分馆有，比如梧桐分馆和澄湖分馆。"),
        ],
    ),
}


def desk(language, seed):
    """The stories' exchanges, in order, among general ones that are richer in names and numbers."""
    pick, (things, forms) = random.Random(seed), GENERAL[language]
    turns = [(ask.format(it), reply.format(it, pick.randrange(10, 60))) for it in things for ask, reply in forms]
    pick.shuffle(turns)
    told = [story[part] for part in (0, 1) for story in STORIES[language]]
    for place, turn in zip(sorted(pick.sample(range(24), len(told))), told, strict=True):
        turns.insert(place, turn)
    said = [message for ask, reply in turns for message in (user(ask), assistant(reply))]
    return [system("Help."), *said, user("So where do things stand?" if language == "en" else "现在都是什么情况？")]


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("language", ["en", "zh"])
def test_outcomes_outlast_general_talk(language, stable):
    kept = []
    for seed in range(4):
        sent = text_of(ctxcli.trim(desk(language, seed), max_tokens=520, stable=stable))
        kept += [all(text in sent for text in later) for _, later in STORIES[language]]
    assert mean(kept) >= 0.9


@pytest.mark.parametrize("stable", [False, True])
def test_a_short_request_is_never_quoted_without_its_answer(stable):
    messages = desk("en", 0)
    for budget in range(600, 1100, 100):
        sent = text_of(ctxcli.trim(messages, max_tokens=budget, stable=stable))
        for asked, reply in zip(messages[1::2], messages[2::2], strict=False):
            assert asked["content"] not in sent or reply["content"] in sent


def test_a_question_finds_the_general_answer_that_it_needs():
    messages = [*desk("en", 0)[:-1], user("What was the deposit on telescopes again?")]
    assert "Is there a deposit on telescopes?" in text_of(ctxcli.trim(messages, max_tokens=400))


def test_a_tools_status_is_not_shown_without_the_later_one():
    def looked_up(call, status):
        found = json.dumps({"claim": "CL-88213", "status": status})
        return [user("And my claim?"), calling(call, arguments={"claim": "CL-88213"}), result(call, found)]

    first, second = looked_up("a", "approved"), looked_up("b", "reversed")
    messages = [*first, assistant("Ok."), *small_talk(5), *second, assistant("Ok."), *small_talk(30), user("So?")]
    sent = [text_of(ctxcli.trim(messages, max_tokens=budget)) for budget in range(200, 900, 50)]
    assert all("reversed" in text for text in sent if "approved" in text)
    assert any("reversed" in text for text in sent)


def test_a_note_names_the_messages_that_it_quotes():
    messages = desk("en", 0)
    explained = ctxcli.Trimmer(max_tokens=520).explain(messages)
    (note,) = summaries(explained.request)
    (sources,) = [change.sources for change in explained.changes if change.sources]
    assert len(sources) > 6 and all(step.head.text in note for step in sources)


def test_a_returning_customers_note_has_the_outcomes_and_no_greeting():
    greeting = [user("Hello, good morning!"), assistant("Good morning! How can I help?")]
    ctxcli.trim([*greeting, *desk("en", 0)[1:]], memory="m.db", user="ann")
    note = ctxcli.trim([user("Me again.")], memory="m.db", user="ann")[0]["content"]
    assert all(text in note for _, later in STORIES["en"] for text in later) and "morning" not in note


def test_general_talk_gains_nothing_from_standing_beside_a_match():
    messages = desk("en", 0)[:-1]
    after_match = messages.index(assistant("I've asked for that fine to be removed.")) + 1
    hours = "Most branches open at nine and close at six. The rules are the same everywhere, and are posted online."
    messages[after_match:after_match] = [user("What are the usual hours?"), assistant(hours)]
    sent = text_of(ctxcli.trim([*messages, user("So is that fine for the book being removed?")], max_tokens=480))
    assert "Your appeal was turned down" in sent and "open at nine" not in sent
