"""Builds probes from the labelled exchanges in `training/`: a few that matter, buried among general talk."""

import random
from collections import defaultdict

from benchmarks.retention.classifier import Exchange
from benchmarks.retention.probes import Probe
from ctxcli.engine.notes.sentences import sentences

BUDGETS = {"made-up-short": 800, "made-up-long": 1200}
_GENERAL, _NEEDED = 32, 6  # exchanges in a chat
_WORDY = 6  # half of the needed exchanges are from the longest one in so many
_PADDING = 2  # general exchanges whose words surround each one of a long chat


def made_up_sets(exchanges: list[Exchange], chats: int, seed: int = 0) -> dict[str, list[Probe]]:
    """Return a set of chats with short messages, and a set in which what matters is inside long ones."""
    chance = random.Random(seed)
    by_language = defaultdict(list)
    for exchange in exchanges:
        by_language[exchange.language if exchange.language in ("en", "zh") else "other"].append(exchange)
    pools = list(by_language.values())
    return {
        name: [chat(pools[number % len(pools)], chance) for number in range(chats)]
        for name, chat in zip(BUDGETS, (_short_chat, _long_chat), strict=True)
    }


def _short_chat(pool: list[Exchange], chance: random.Random) -> Probe:
    general = [exchange for exchange in pool if not exchange.matters and exchange.user and exchange.assistant]
    cases = [each for each in pool if each.matters and each.user and each.assistant]
    cases.sort(key=lambda each: len(sentences(f"{each.user}\n{each.assistant}")))
    wordy = len(cases) // _WORDY
    needed = [*chance.sample(cases[:-wordy], _NEEDED // 2), *chance.sample(cases[-wordy:], _NEEDED // 2)]
    asked, *others = chance.sample(general, _GENERAL)
    turns = [(exchange.user, exchange.assistant) for exchange in (*needed, *others)]
    return _probe(turns, asked.user, [said for turn in turns[:_NEEDED] for said in sentences("\n".join(turn))], chance)


def _long_chat(pool: list[Exchange], chance: random.Random) -> Probe:
    general = [exchange for exchange in pool if not exchange.matters and exchange.user and exchange.assistant]
    needed = chance.sample([each for each in pool if each.matters and not (each.user and each.assistant)], _NEEDED)
    asked, *others = chance.sample(general, 1 + _PADDING * _GENERAL)
    turns = []
    for number in range(_GENERAL):
        padding = others[number * _PADDING : (number + 1) * _PADDING]
        user = [sentence for exchange in padding for sentence in sentences(exchange.user)]
        assistant = [sentence for exchange in padding for sentence in sentences(exchange.assistant)]
        if number < _NEEDED:
            side = user if needed[number].user else assistant
            side.insert(chance.randint(0, len(side)), needed[number].user or needed[number].assistant)
        turns.append((" ".join(user), " ".join(assistant)))
    return _probe(turns, asked.user, [exchange.user or exchange.assistant for exchange in needed], chance)


def _probe(turns: list[tuple[str, str]], question: str, needs: list[str], chance: random.Random) -> Probe:
    said = [pair for turn in chance.sample(turns, len(turns)) for pair in zip(("user", "assistant"), turn, strict=True)]
    messages = [{"role": role, "content": text} for role, text in (("system", "Help."), *said, ("user", question))]
    return Probe(messages, [[need] for need in needs], [])
