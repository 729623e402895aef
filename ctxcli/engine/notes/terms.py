"""The terms of a text and how rare each is, with no dictionary."""

import math
import unicodedata
from functools import cache, lru_cache
from typing import Any

from ctxcli.core import lazy
from ctxcli.engine.notes.layout import HAN
from ctxcli.tokens.tokenizer import token_ranks

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # parts of words that `\w` leaves out
_RUN = lazy.pattern(rf"([{UNSPACED}]+)|((?:[^\W_{UNSPACED}]|[{_MARKS}]){{1,60}})")
_HAN = lazy.pattern(f"[{HAN}]")
QUOTED = lazy.pattern(r"""(?<![A-Za-z\d])['"`“‘「『《«]([^\s'"`][^'"`\n]{0,40}?)['"`”’」』》»](?![A-Za-z\d])""")
_STEM_LETTERS = 6  # a cut joins "allergy" to "allergic", and stands in for a stemmer in other languages
_COMMONEST, _RAREST = math.log(1000), math.log(60_000)  # ranks in the vocabulary


def terms(text: str) -> dict[str, float]:
    """Each term with its rarity, from 0 to 1: stems in spaced scripts, and pairs of characters in the others."""
    found: dict[str, float] = {}
    for unspaced, word in _RUN.findall(unicodedata.normalize("NFKC", text).lower()):
        if word:
            stem, rarity = _word(word)
            found[stem] = rarity
        else:
            for start in range(max(1, len(unspaced) - 1)):
                pair = unspaced[start : start + 2]
                found[pair] = _pair_rarity(pair)
            for character in _HAN.findall(unspaced):  # many are words by themselves
                found[character] = _pair_rarity(character)
    return found


def has_keyword(text: str, keyword: str) -> bool:
    """In any inflection where the script has spaces; as written where it has none."""
    wanted, present = (_RUN.findall(words.lower()) for words in (keyword, text))
    if any(unspaced for unspaced, _ in wanted):
        return keyword.lower() in text.lower()
    phrase, said = (" ".join(_word(word)[0] if word else "|" for _, word in runs) for runs in (wanted, present))
    return bool(phrase) and f" {phrase} " in f" {said} "


@lru_cache(maxsize=100_000)
def _word(word: str) -> tuple[str, float]:
    if any(map(str.isdigit, word)):
        return word, 1.0 if len(word) > 1 else 0.5
    return _stemmer().stemWord(word)[:_STEM_LETTERS], _rarity(" " + word)


@lru_cache(maxsize=100_000)
def _pair_rarity(pair: str) -> float:
    """A character stands in several terms, so each has a part of its rarity."""
    return sum(map(_rarity, pair)) / 5


def _rarity(text: str) -> float:
    """A vocabulary is built from the commonest strings down, so rare words take more tokens, and later ones."""
    ranks = token_ranks(text)
    if len(ranks) > 1:
        return 1.0
    return min(1.0, max(0.0, (math.log(ranks[0] + 1) - _COMMONEST) / (_RAREST - _COMMONEST)))


@cache
def _stemmer() -> Any:
    import Stemmer

    return Stemmer.Stemmer("english", 0)
