"""Estimates whether words are about the user's own case (a detail, a choice, an outcome) or are general talk.

It is a logistic regression over pieces of words, with one table of weights for each side of an exchange.
`python -m benchmarks.retention fit` trains it on `training/exchanges/`.
"""

import gzip
import math
import unicodedata
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Literal, TypedDict

import orjson

from ctxcli.core import lazy
from ctxcli.engine.notes.terms import UNSPACED

Side = Literal["user", "assistant"]

MODEL_FILE = Path(__file__).with_name("classifier.json.gz")
_WORD = lazy.pattern(rf"[{UNSPACED}]|[^\W{UNSPACED}]{{1,30}}|\S")  # each character, in a script without spaces
_DIGIT = lazy.pattern(r"\d")
_LONGEST = 2000  # characters that are read of one text


class Model(TypedDict):
    bias: float
    user: dict[str, float]
    assistant: dict[str, float]


def evidence(side: Side, text: str) -> float:
    """Return what the text adds to the log-odds that its exchange is about the user's case."""
    weights, found = model()[side], words(text)
    total = sum([word_weight(side, word) for word in found]) + sum([weights.get(run, 0.0) for run in runs(found)])
    return total / scale(found)


def probability(total_evidence: float) -> float:
    return 0.5 + 0.5 * math.tanh((model()["bias"] + total_evidence) / 2)


def words(text: str) -> list[str]:
    return _WORD.findall(_DIGIT.sub("0", unicodedata.normalize("NFKC", text[:_LONGEST]).lower().replace("’", "'")))


def pieces(word: str) -> list[str]:
    """The word, and its runs of three and four characters, where a space marks each end."""
    padded = f" {word} "
    inner = [padded[at : at + size] for size in (3, 4) if size < len(padded) for at in range(len(padded) - size + 1)]
    return [padded, *inner]


def runs(found: list[str]) -> list[str]:
    """Each pair of neighbouring words."""
    return [f"{first} {second}" for first, second in pairwise(["^", *found, "$"])]


def scale(found: list[str]) -> float:
    return math.sqrt(len(found) + 4)


@cache
def model() -> Model:
    loaded: Model = orjson.loads(gzip.decompress(MODEL_FILE.read_bytes()))
    return loaded


@lru_cache(maxsize=100_000)
def word_weight(side: Side, word: str) -> float:
    weights = model()[side]
    return sum([weights.get(piece, 0.0) for piece in pieces(word)])
