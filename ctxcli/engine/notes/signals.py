"""What an excerpt is worth per token: its lasting worth, plus its worth for the question if a search found it.

Each part is the exponential of a weighted sum of signals. `python -m benchmarks.retention fit` writes the weights.
"""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import orjson

from ctxcli.core import lazy
from ctxcli.engine.notes.classifier import probability
from ctxcli.engine.notes.entries import Entry
from ctxcli.engine.notes.records import Record
from ctxcli.engine.notes.search import Matches
from ctxcli.engine.notes.sentences import is_numbered_list
from ctxcli.engine.notes.terms import QUOTED

Signals = dict[str, float]

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
MATCH = "match"  # begins the name of each signal that depends on the question
_CAPITALISED = lazy.pattern(r"[^.!?:\n] [A-ZÀ-ÞА-ЯΑ-Ω]\w")
_NAMING_KINDS = frozenset({"id", "phone", "email", "address", "url", "path", "error"})


@cache
def weights() -> Signals:
    loaded: Signals = orjson.loads(WEIGHTS_FILE.read_bytes())
    return loaded


def worth(signals: Mapping[str, float]) -> float:
    known = weights()
    return math.exp(max(-50.0, min(50.0, sum([known.get(name, 0.0) * value for name, value in signals.items()]))))


def lasting_signals(entry: Entry) -> Signals:
    """Return the signals that hold whatever is asked."""
    return _record_signals(entry) if entry.message.is_tool else _speech_signals(entry)


def _speech_signals(entry: Entry) -> Signals:
    excerpt, message = entry.excerpt, entry.message
    text, tokens, is_users, partner = excerpt.text, excerpt.tokens, message.is_users, message.partner
    exchange = (message, partner) if partner else (message,)
    matters, new = probability(_evidence(entry)), _density(entry.new, tokens)
    return {
        "matters": _clipped(_evidence(entry)),
        "matters_and_new": matters * new,
        "matters_and_long": matters * _length(tokens),
        "exchange_matters": 2 * probability(sum([each.whole_evidence for each in exchange])),
        "exchange_new": _density(sum([each.new for each in exchange]), sum([each.tokens for each in exchange])),
        "length": _length(tokens),
        "message_length": _length(message.tokens),
        "first_sentence": entry.number == 0,
        "question": "?" in text or "？" in text,
        "values": _density(len(excerpt.values), tokens),
        "capitals": _density(len(_CAPITALISED.findall(text)), tokens),
        "numbered_list": is_numbered_list(text),
        "user_new": is_users * new,
        "user_answers": is_users and message.only_answers,
        "user_quotes": 2 * probability(excerpt.evidence) if is_users and QUOTED.search(text) else 0,
    }


def _record_signals(entry: Entry) -> Signals:
    excerpt, part = entry.excerpt, entry.excerpt.part
    return {
        "tool": 2,
        "tool_names": _density(sum([value.kind in _NAMING_KINDS for value in excerpt.values]), excerpt.tokens),
        "tool_values": _density(sum([value.kind != "number" for value in excerpt.values]), excerpt.tokens),
        "tool_length": _length(excerpt.tokens),
        "tool_list": excerpt.text.endswith("]"),
        "tool_depth": min(2, len(part.path) / 2) if isinstance(part, Record) else 0,
        "tool_early": 12 / (4 + entry.message.number),  # the first calls look up whom the conversation is about
    }


def match_signals(entry: Entry, found: Matches) -> Signals:
    """Return the signals of an excerpt whose message the search found."""
    excerpt, message = entry.excerpt, entry.message
    score = found.scores[message.number]
    strength, terms = math.log1p(score / 2), excerpt.terms
    return {
        "match": strength,
        "match_trusted": 2 * strength * found.coverage,
        "match_by_user": strength * message.is_users,
        "match_against_best": 3 * score / found.best,
        "match_in_sentence": math.log1p(sum([weight for term, weight in found.asked.items() if term in terms]) / 2),
        "match_matters": _clipped(_evidence(entry)),
        "match_length": _length(excerpt.tokens),
        "match_message_length": _length(message.tokens),
        "match_question": "?" in excerpt.text or "？" in excerpt.text,
    }


def _evidence(entry: Entry) -> float:
    """The classifier's evidence for the excerpt, together with the other side's best."""
    return entry.excerpt.evidence + (partner.evidence if (partner := entry.message.partner) else 0)


def _clipped(evidence: float) -> float:
    return max(-2.0, min(2.0, evidence / 2))


def _length(tokens: int) -> float:
    return math.log((tokens + 1) / 12)


def _density(amount: float, tokens: int) -> float:
    """The root keeps a very dense excerpt from outweighing every other signal."""
    return 3 * math.sqrt(amount / (tokens + 3))
