"""Recall in made-up 100,000-token chats whose replies are twenty times as long as the questions.

Each chat wanders over many topics. A probe asks about one of them in other words, and needs every user message on
that topic to be in the request, whole. Questions vary in length, and with `crowded` they are too many to all fit.
"""

import random
from itertools import product

import ctxcli

BUDGET = 8192
_AREAS = ["billing", "search", "login", "upload", "export", "email", "checkout", "reporting", "mobile", "admin"]
_PARTS = ["cache", "queue", "database", "dashboard", "scheduler", "gateway", "migration", "webhook"]
_SAID = [
    "I set the {topic} timeout to {n} seconds after the outage.",
    "We decided that {name} owns the {topic} from sprint {n} on.",
    "The {topic} keeps failing once it passes {n} requests, and I cannot see why.",
    "My plan is to rewrite the {topic} before release {n}.",
    "It got slower again after {name} changed it, by about {n} percent.",  # names no topic: only its place tells
]
_ASKED = ["What did I tell you about the {topic}?", "Remind me where we left the {topic} and who was involved."]
_NAMES = ["Ilse", "Tomas", "Wen", "Amara", "Koji", "Noor"]
_ADVICE = """monitor retry measure isolate document profile throttle validate rotate archive compress replicate
latency throughput backlog rollout capacity threshold timeout failure release owner request outage sprint""".split()


def _reply(pick: random.Random, topic: str, topics: list[str], words: int) -> str:
    """Replies repeat the question's words and mention other topics, so they compete with it in a search."""
    sentences = []
    for _ in range(words // 13):
        about = topic if pick.random() < 0.5 else pick.choice(topics)
        first, second, third = pick.sample(_ADVICE, 3)
        sentences.append(f"For the {about}, consider how {first} affects {second} before you {third} anything.")
    return " ".join(sentences)


def _chat(seed: int, ratio: int) -> tuple[list[dict[str, str]], dict[str, list[str]]]:
    pick = random.Random(seed)
    topics = [" ".join(words) for words in pick.sample(list(product(_AREAS, _PARTS)), 40)]
    messages = [{"role": "system", "content": "You are a helpful assistant."}]
    said: dict[str, list[str]] = {}
    words = 0
    while words < 88_000:
        topic = pick.choice(topics)
        for template in [pick.choice(_SAID[:-1]), *pick.sample(_SAID, pick.randrange(3))]:
            text = template.format(topic=topic, n=pick.randrange(2, 900), name=pick.choice(_NAMES))
            text += " " + " ".join(f"Should I {verb} it first?" for verb in pick.sample(_ADVICE, pick.randrange(1, 8)))
            said.setdefault(topic, []).append(text)
            reply = _reply(pick, topic, topics, ratio * len(text.split()))
            messages += [{"role": "user", "content": text}, {"role": "assistant", "content": reply}]
            words += len(text.split()) + len(reply.split())
    return messages, said


def kept(strategy: str, crowded: bool = False, chats: int = 3, probes: int = 8) -> float:
    """The share of the needed user messages that stay whole."""
    found = []
    for seed in range(chats):
        messages, said = _chat(seed, ratio=5 if crowded else 20)
        for number, (topic, needed) in enumerate(list(said.items())[:probes]):
            question = {"role": "user", "content": _ASKED[number % 2].format(topic=topic)}
            request = ctxcli.trim([*messages, question], strategy=strategy, max_tokens=BUDGET)
            sent = "\n".join(message["content"] for message in request)
            found += [text in sent for text in needed]
    return sum(found) / len(found)


def main() -> None:
    for strategy in ("tokens", "relevance", "auto"):
        print(f"{strategy}: {kept(strategy):.0%} kept; with four times the questions, {kept(strategy, True):.0%}")
