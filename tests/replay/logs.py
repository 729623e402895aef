"""Made-up conversations for the replay tests."""

from tests.builders import assistant, system, user

_TOPICS = ("delivery", "packaging", "the warranty", "assembly", "cleaning", "the manual", "returns")


def small_talk(turns, start=0):
    messages = []
    for number in range(start, start + turns):
        topic = _TOPICS[number % len(_TOPICS)]
        messages.append(user(f"can you tell me more about {topic}, {'please ' * (number % 5)}and what it involves?"))
        messages.append(assistant(f"of course. {topic} is {'quite ' * (number % 11)}simple, " + "and we help. " * 8))
    return messages


def support_chat(order="XG20240987", turns=30):
    """The order number is given at the start, and needed at the last turn only."""
    opening = [system("Help the customer."), user(f"my order number is {order}."), assistant("thank you.")]
    return [*opening, *small_talk(turns), user("which order was that?"), assistant(f"it was {order}.")]


def support_chats(count, turns=16):
    return [{"id": f"chat-{n}", "messages": support_chat(f"XG2024{1000 + n}", turns + n % 4)} for n in range(count)]


def row_of(document, name, stable=False, max_tokens=None):
    rows = [row for row in document["strategies"] if (row["name"], row["stable"]) == (name, stable)]
    (row,) = [row for row in rows if max_tokens in (None, row["max_tokens"])]
    return row
