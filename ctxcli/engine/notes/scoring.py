"""What an excerpt is worth for each of its tokens: one linear score over features that need no word of any language.

`python -m benchmarks.retention fit` prints the weights.
"""

import math
from collections.abc import Mapping

from ctxcli.core import lazy
from ctxcli.engine.notes.excerpts import Excerpt, Source
from ctxcli.engine.notes.layout import TOOL
from ctxcli.engine.notes.records import Record
from ctxcli.engine.notes.search import Matches
from ctxcli.engine.notes.sentences import LIST_ITEM

Features = dict[str, float]

WEIGHTS: Features = {
    "answers_match": 2.17,
    "answers_match_covered": -0.17,
    "call": 0.1,
    "capitals": 6.49,
    "commas": -2.17,
    "echo": 0.62,
    "length": -0.16,
    "long_message": -3.22,
    "match": -0.54,
    "match_covered": 0.59,
    "match_rank": 0.12,
    "match_rank_covered": 1.3,
    "match_strength": 3.16,
    "match_strength_covered": 1.58,
    "message_length": -2.51,
    "named_speaker": 1.16,
    "names": 0.81,
    "new": 3.02,
    "new_for_speaker": 3.4,
    "numbered_list": 2.06,
    "numbers": 2.55,
    "own_match": -1.54,
    "own_match_covered": -0.89,
    "question": -2.99,
    "quotation": 0.43,
    "rare": 2.47,
    "record": 0.5,
    "reply_beside_tools": -1.21,
    "reply_beside_tools_matches": -1.15,
    "reply_to_message_length": 1.29,
    "reply_to_new": 0.98,
    "reply_to_numbers": 2.13,
    "reply_to_question": -0.76,
    "tool_age": 0.56,
    "tool_call_named": 0.58,
    "tool_capitals": 0.53,
    "tool_depth": 1.38,
    "tool_early": 0.36,
    "tool_echo": 0.73,
    "tool_length": 1.22,
    "tool_list": 1.99,
    "tool_named": 1.02,
    "tool_names": 1.39,
    "tool_new": 0.32,
    "tool_result_length": -0.74,
    "tool_row": 0.63,
    "tool_values": 0.64,
    "user": 1.47,
    "user_answers": 2.62,
    "user_commas": -1.46,
    "user_length": 3.29,
    "user_new": 3.04,
    "user_numbers": 3.51,
    "user_question": -0.17,
}

_CAPITALISED = lazy.pattern(r"[^.!?:\n] [A-ZÀ-ÞА-ЯΑ-Ω]\w")
_CAPITALISED_VALUE = lazy.pattern(r'[:\[,=]"[A-Z]')
_COMMA = lazy.pattern("[,，、،]")
_QUOTED = lazy.pattern(r"[\"“「『《«]")
_NUMBERED = lazy.pattern(rf"(?m)^(?=\W{{0,6}}[\d①-⑳]){LIST_ITEM.pattern}")
_LAST_RANK = 300
_NAMING_KINDS = frozenset({"id", "phone", "email", "address", "url", "path", "error"})


def score(features: Mapping[str, float]) -> float:
    return sum([WEIGHTS.get(name, 0.0) * value for name, value in features.items()])


def per_token(amount: float, excerpt: Excerpt) -> float:
    """The root keeps a very dense excerpt from outweighing every other feature."""
    return math.sqrt(amount / (excerpt.tokens + 3))


def own_features(
    excerpt: Excerpt, source: Source, size: int, new: float, new_for_speaker: float, before: Features
) -> Features:
    """What can be told when the excerpt is first seen.

    `size` is the tokens of its source. `new` and `new_for_speaker` sum the rarity of the terms that were not said
    before. `before` describes the message before its own.
    """
    names = per_token(sum([value.kind in _NAMING_KINDS for value in excerpt.values]), excerpt)
    if source.line.speaker == TOOL:
        features = {
            "call" if excerpt.part is None else "record": 1.0,
            "tool_length": math.log(excerpt.tokens / 12),
            "tool_result_length": math.log(size / 100),
            "tool_names": names,
            "tool_new": per_token(new, excerpt),
            "tool_capitals": per_token(len(_CAPITALISED_VALUE.findall(excerpt.text)), excerpt),
            "tool_values": per_token(sum([value.kind != "number" for value in excerpt.values]), excerpt),
            "tool_list": excerpt.text.endswith("]"),
            "tool_row": isinstance(part := excerpt.part, Record) and bool(part.path) and isinstance(part.path[-1], int),
            "tool_depth": len(part.path) / 2 if isinstance(part, Record) else 0,
        }
        return {name: 2 * value for name, value in features.items()}
    text, is_user = excerpt.text, source.line.speaker != "assistant"
    asks = "?" in text or "？" in text
    novelty = per_token(new, excerpt)
    features = {
        "length": math.log((excerpt.tokens + 1) / 12),
        "message_length": math.log((size + 1) / 12),
        "long_message": max(0.0, math.log((size + 1) / 60)),
        "question": asks,
        "numbers": per_token(len(excerpt.values), excerpt),
        "names": 2 * names,
        "capitals": per_token(len(_CAPITALISED.findall(text)), excerpt),
        "quotation": bool(_QUOTED.search(text)),
        "numbered_list": 3 * (len(_NUMBERED.findall(text)) > 1),
        "commas": per_token(len(_COMMA.findall(text)), excerpt),
        "rare": per_token(sum(excerpt.terms.values()), excerpt),
        "new": novelty,
        "new_for_speaker": per_token(new_for_speaker, excerpt),
    }
    if is_user:
        return features | {
            "user": 1.0,
            "user_new": novelty,
            "user_question": asks,
            "user_length": features["length"],
            "user_numbers": features["numbers"],
            "user_commas": features["commas"],
            "user_answers": before.get("question", 0.0),
        }
    return features | {f"reply_to_{name}": value for name, value in before.items()}


def echo_features(excerpt: Excerpt, is_tool: bool, echo: float) -> Features:
    """`echo` sums the rarity of the terms that the excerpt brought up and that later talk repeats."""
    return {"tool_echo" if is_tool else "echo": 2 * per_token(echo, excerpt)}


def tool_features(messages_since: int, calls_before: int, since_call_named: float, since_named: float) -> Features:
    """For a call or a record. The first calls tend to look up whom and what the conversation is about.

    The last two count the messages since later talk named an id in the call, and one in the excerpt itself.
    """
    return {
        "tool_age": math.log1p(messages_since),
        "tool_early": 3 / (1 + calls_before),
        "tool_call_named": 12 / (3 + since_call_named),
        "tool_named": 12 / (3 + since_named),
    }


def match_features(found: Matches) -> dict[int, Features]:
    """For each message that a search for the question found.

    How much of the question the best match covers says how far the search can be trusted.
    """
    features: dict[int, Features] = {}
    ranked = sorted(found.scores, key=found.scores.__getitem__, reverse=True)
    best, best_own = max(found.scores.values(), default=1.0), max(found.own.values(), default=1.0)
    for rank, number in enumerate(ranked):
        plain = {
            "match": 3 * found.scores[number] / best,
            "own_match": 3 * found.own.get(number, 0.0) / best_own,
            "match_strength": 2 * math.log1p(found.own.get(number, 0.0) / 2),
            "answers_match": 2 * math.log1p(found.own.get(number - 1, 0.0) / 2),
            "match_rank": max(0.0, math.log(_LAST_RANK / (rank + 1))),
        }
        features[number] = plain | {f"{name}_covered": 2 * value * found.coverage for name, value in plain.items()}
    return features
