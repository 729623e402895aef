"""Sentences and words in any script, for finding where a reply repeats the user."""

import re
from collections.abc import Iterator
from functools import cache

HAN = "\u3400-\u9fff"
KANA = "\u3040-\u30ff"
SPACED_WORD = re.compile(rf"(?:[^\W\d_{KANA}{HAN}]|[\u0900-\u0dff])+")  # `\w` leaves out the vowels of Indic scripts

_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")
_ANY_WORD = re.compile(rf"[{KANA}{HAN}]|[^\W{KANA}{HAN}]+")
_HIRAGANA = re.compile("[\u3040-\u309f]")
_JAPANESE_NOUN = re.compile(rf"[{HAN}]{{2,}}|[\u30a1-\u30fa\u30fc]{{3,}}")
_HAN_AT_ONCE = re.compile(rf"[{HAN}]{{1,500}}")  # the tagger slows down on an endless sentence
_NOUN_TAGS = frozenset({"n", "ns", "nt", "nz", "s", "t"})  # things, places, firms, brands, positions and times
_SHORT_NUMBER = re.compile(r"(?<![A-Za-z0-9.,:/-])[0-9]{1,2}(?![A-Za-z0-9]|[.,:/-][0-9])")
_NEXT_WORD = re.compile(rf" ?([{HAN}]{{1,4}}|{SPACED_WORD.pattern})")
_LAST_WORD = re.compile(rf"(?<!\S){SPACED_WORD.pattern} $")
_LONGEST_WORD = 30


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def tagged(text: str) -> Iterator[list[tuple[str, str]]]:
    """Each run of Chinese in the text, as words with their parts of speech."""
    for run in _HAN_AT_ONCE.findall(text):
        import rjieba

        yield rjieba.tag(run)


def content_words(sentence: str) -> list[str]:
    """The nouns of Chinese and Japanese, and any other language's words that are not stop words."""
    words = [word for word in SPACED_WORD.findall(sentence) if _is_content(word)]
    if _HIRAGANA.search(sentence):
        return words + _JAPANESE_NOUN.findall(sentence)
    return words + [word for run in tagged(sentence) for word, tag in run if tag in _NOUN_TAGS and len(word) > 1]


def small_quantities(sentence: str) -> Iterator[str]:
    """Each number under 100 with the word that gives it meaning: `4 people`, `gate 12`, `66 号`."""
    for number in _SHORT_NUMBER.finditer(sentence):
        start, end = number.span()
        after = _NEXT_WORD.match(sentence, end)
        before = _LAST_WORD.search(sentence, max(0, start - _LONGEST_WORD), start)
        if after and _is_content(unit := next(tagged(after[1]), [(after[1], "")])[0][0]):
            yield sentence[start : after.start(1)] + unit
        elif before and _is_content(before[0].strip()):
            yield sentence[before.start() : end]


def word_triples(text: str, most_words: float = float("inf")) -> Iterator[tuple[str, ...]]:
    """Each run of three words within a sentence, or the whole of a shorter sentence."""
    for sentence in sentences(text):
        words = _ANY_WORD.findall(sentence.casefold())[: int(min(most_words, len(sentence)))]
        yield from (tuple(words[start : start + 3]) for start in range(max(len(words) - 2, bool(words))))
        if (most_words := most_words - len(words)) <= 0:
            return


def _is_content(word: str) -> bool:
    return (len(word) > 2 or word > "\u0900") and len(word) <= _LONGEST_WORD and word.lower() not in _stop_words()


@cache
def _stop_words() -> frozenset[str]:
    """Of all languages at once, as a conversation may mix them. Chinese and Japanese go by their nouns instead."""
    import stopwordsiso

    return frozenset(stopwordsiso.stopwords(stopwordsiso.langs() - {"zh", "ja"}))
