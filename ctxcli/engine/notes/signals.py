import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from ctxcli.core import lazy
from ctxcli.engine.notes.classifier import probability
from ctxcli.engine.notes.entries import Entry
from ctxcli.engine.notes.records import Record
from ctxcli.engine.notes.search import Matches
from ctxcli.engine.notes.sentences import LIST_ITEM

if TYPE_CHECKING:
    from ctxcli.engine.notes.catalogue import Catalogue

Signals = dict[str, float]
WEIGHTS_FILE = Path(__file__).with_name("weights.json")
_CAPITALISED = lazy.pattern(r"[^.!?:\n] [A-ZÀ-ÞА-ЯΑ-Ω]\w")
_CAPITALISED_VALUE = lazy.pattern(r'[:\[,=]"[A-Z]')
_COMMA = lazy.pattern("[,，、،]")
_QUOTED = lazy.pattern(r"""(?<![A-Za-z\d])['"`“‘「『《«][^\s'"`][^'"`\n]{0,40}['"`”’」』》»]""")
_NUMBERED = lazy.pattern(rf"(?m)^(?=\W{{0,6}}[\d①-⑳]){LIST_ITEM.pattern}")
_NAMING_KINDS = frozenset({"id", "phone", "email", "address", "url", "path", "error"})


@cache
def weights() -> Signals:
    loaded: Signals = orjson.loads(WEIGHTS_FILE.read_bytes())
    return loaded


def score(signals: Mapping[str, float]) -> float:
    known = weights()
    return sum([known.get(name, 0.0) * value for name, value in signals.items()])


def excerpt_signals(entry: Entry) -> Signals:
    excerpt, message = entry.excerpt, entry.message

    def per_token(amount: float) -> float:
        return math.sqrt(amount / (excerpt.tokens + 3))

    names = per_token(sum([value.kind in _NAMING_KINDS for value in excerpt.values]))
    text = excerpt.text
    if message.is_tool:
        part = excerpt.part
        return {
            "tool": 1,
            "call": part is None,
            "tool_length": math.log(excerpt.tokens / 12),
            "tool_result_length": math.log(message.tokens / 100),
            "tool_names": 3 * names,
            "tool_new": 3 * per_token(entry.new),
            "tool_capitals": 3 * per_token(len(_CAPITALISED_VALUE.findall(text))),
            "tool_values": 3 * per_token(sum([value.kind != "number" for value in excerpt.values])),
            "tool_list": text.endswith("]"),
            "tool_row": isinstance(part, Record) and bool(part.path) and isinstance(part.path[-1], int),
            "tool_depth": len(part.path) / 2 if isinstance(part, Record) else 0,
            "tool_early": 3 / (1 + message.earlier),
        }
    partner, user = message.partner, message.is_users
    other = partner.evidence if partner else 0
    own, both = probability(excerpt.evidence), probability(excerpt.evidence + other)
    f = {
        "user": user,
        "matters": 2 * own,
        "exchange_matters": 2 * both,
        "message_matters": 2 * probability(message.evidence + other),
        "logit": max(-4, min(4, excerpt.evidence + other)) / 2,
        "length": math.log((excerpt.tokens + 1) / 12),
        "message_length": math.log((message.tokens + 1) / 12),
        "long_message": max(0.0, math.log((message.tokens + 1) / 60)),
        "question": "?" in text or "？" in text,
        "numbers": 3 * per_token(len(excerpt.values)),
        "names": 3 * names,
        "capitals": 3 * per_token(len(_CAPITALISED.findall(text))),
        "quotation": bool(_QUOTED.search(text)),
        "numbered_list": len(_NUMBERED.findall(text)) > 1,
        "commas": 3 * per_token(len(_COMMA.findall(text))),
        "rare": 3 * per_token(sum(excerpt.terms.values())),
        "new": 3 * per_token(entry.new),
        "new_for_speaker": 3 * per_token(entry.new_for_speaker),
        "opening": 3 / (3 + message.earlier),
    }
    for n in ("new", "numbers", "length", "capitals"):
        f["matters_" + n] = both * f[n]
    if user:
        for n in ("new", "numbers", "length", "question", "quotation", "names", "matters", "long_message"):
            f["user_" + n] = f[n]
        f["user_answers"] = bool(message.before and message.before.entries[-1].excerpt.text.endswith(("?", "？")))
    elif partner:
        f["reply_to_question"] = partner.entries[-1].excerpt.text.endswith(("?", "？"))
    return f


class RequestSignals:
    def __init__(self, catalogue: "Catalogue", found: Matches) -> None:
        self._catalogue, self._found = catalogue, found
        ranked = sorted(found.scores, key=found.scores.__getitem__, reverse=True)
        self._ranks = {n: r for r, n in enumerate(ranked)}
        self._best = max(found.scores.values(), default=1.0)
        self._asked = sum(found.asked.values()) or 1

    def of(self, entry: Entry) -> Signals:
        catalogue, found, message = self._catalogue, self._found, entry.message
        age = len(catalogue.messages) - message.number
        if message.is_tool:
            return {
                "tool_match": math.log1p(sum([w for t, w in found.asked.items() if t in entry.excerpt.terms]) / 2),
                "tool_call_match": math.log1p(
                    sum([w for t, w in found.asked.items() if t in message.entries[0].excerpt.terms]) / 2
                ),
                "tool_age": math.log1p(age),
                "tool_call_named": 12 / (3 + catalogue.since_named(message.entries[0])),
                "tool_named": 12 / (3 + catalogue.since_named(entry)),
            }
        f = {
            "late": message.number / len(catalogue.messages),
            "recent": 8 / (4 + age),
            "reply_beside_tools": catalogue.has_calls and not message.is_users,
            "named_speaker": message.speaker in found.speakers,
        }
        n = message.earlier
        if n in self._ranks:
            plain = {
                "match": 3 * found.scores[n] / self._best,
                "match_strength": math.log1p(found.own.get(n, 0.0) / 2),
                "match_all": math.log1p(found.scores[n] / 2),
                "answers_match": math.log1p(found.own.get(n - 1, 0.0) / 2),
                "match_rank": max(0.0, math.log(300 / (self._ranks[n] + 1))) / 2,
                "sentence_match": math.log1p(sum([w for t, w in found.asked.items() if t in entry.excerpt.terms]) / 2),
            }
            f |= plain | {f"{name}_covered": 2 * value * found.coverage for name, value in plain.items()}
            f["user_match"] = plain["match_all"] * message.is_users
        return f
