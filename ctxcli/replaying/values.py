"""The values, names and words that a reply uses, in any script, and the lines that it edits.

This shares nothing with the patterns by which stages choose facts to keep, or those stages would win by definition.
It starts from what a reply used and knows no kinds of value, only the shapes that ordinary words do not have.
"""

import json
import re
from collections.abc import Iterable, Iterator, Set
from functools import cache
from heapq import nlargest
from itertools import filterfalse, groupby

from ctxcli.core.transcript import Message

_HAN = "\u3400-\u9fff"
_KANA = "\u3040-\u30ff"
_SPACED_WORD = re.compile(rf"(?:[^\W\d_{_KANA}{_HAN}]|[\u0900-\u0dff])+")  # `\w` leaves out the vowels of Indic scripts

_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")
_ANY_WORD = re.compile(rf"[{_KANA}{_HAN}]|[^\W{_KANA}{_HAN}]+")
_HIRAGANA = re.compile("[\u3040-\u309f]")
_JAPANESE_NOUN = re.compile(rf"[{_HAN}]{{2,}}|[\u30a1-\u30fa\u30fc]{{3,}}")
_HAN_AT_ONCE = re.compile(rf"[{_HAN}]{{1,500}}")  # the tagger slows down on an endless sentence
_NOUN_TAGS = frozenset({"n", "ns", "nt", "nz", "s", "t"})  # things, places, firms, brands, positions and times
_SHORT_NUMBER = re.compile(r"(?<![A-Za-z0-9.,:/-])[0-9]{1,2}(?![A-Za-z0-9]|[.,:/-][0-9])")
_NEXT_WORD = re.compile(rf" ?([{_HAN}]{{1,4}}|{_SPACED_WORD.pattern})")
_LAST_WORD = re.compile(rf"(?<!\S){_SPACED_WORD.pattern} $")
_LONGEST_WORD = 30
Spellings = tuple[str, ...]  # a value, then the parts of it that count if the whole was never said

_SHORTEST, _LONGEST = 3, 80
_MOST_WORDS = 5  # a longer argument is prose or code, and is searched for values instead
_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|[nrt"/\\])')
_THOUSANDS = re.compile(r",(?<=[0-9],)(?=[0-9]{3}(?![0-9]))")
_NO_CENTS = re.compile(r"^([0-9]+)\.0+$")  # 348.0 and 348.00 are one amount
_ATOM = re.compile(r"[A-Za-z0-9]+")
_TOKEN = re.compile(r"[A-Za-z0-9]++(?>[_@./:-]++[A-Za-z0-9]++)*+")
_UNLIKE_A_WORD = re.compile(r"[0-9_@]|[a-z][A-Z]|^[A-Z]+$|[A-Za-z]{2}\.[a-z]{2}|/[^/]*/")
_CASED = "".join(map(chr, (*range(0x590), *range(0x1E00, 0x1F00))))  # Latin, Greek, Cyrillic and Armenian
_UPPER, _LOWER = ("".join(filter(test, _CASED)) for test in (str.isupper, str.islower))
_NAME = f"[{_UPPER}][{_LOWER}]++"
# A capital says nothing at the start of a sentence, a heading or a list item.
_CAPITALISED = re.compile(rf"(?<=[{_LOWER},] ){_NAME}(?> {_NAME})*+(?![{_UPPER}0-9_])")
_SHORT_CODE = re.compile("[A-Z][0-9]|[0-9][A-Z]")  # a model, a gate or a seat
_NAMED_CODE = re.compile(rf"(?P<name>[{_HAN}]{{2,8}}) ?(?P<code>{_SHORT_CODE.pattern})(?![A-Za-z0-9])")
_UNSPACED = re.compile(f"[{_KANA}{_HAN}]+")
_OTHER_LETTER = re.compile(rf"[^\W\x00-\x7f{_KANA}{_HAN}]")
_PROPER_NOUNS = frozenset({"nr", "nrt", "nrfg", "ns", "nt"})
_TRADE_NAME = "nz"  # the dictionary gives this tag to many common things too, so it counts only beside another noun
_OLD_TEXT = re.compile(r"old(?![a-z])")  # the name of an argument: old_string, old_str, oldText
_PATCH = re.compile(r"^(?:@@|\*\*\* Update File: )", re.M)
_REMOVED_LINE = re.compile(r"^-(?!-- )(.+)", re.M)
_SEARCH_BLOCK = re.compile(r"^<{5,9} SEARCH\n((?>(?![<=]{5}).*\n)*+)={5}", re.M)
_SHORTEST_LINE, _LONGEST_LINE = 12, 200  # a shorter line, such as `} else {`, is in every file
_LINES_OF_AN_EDIT = 3  # so that one large edit does not outweigh many turns


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def _tagged(text: str) -> Iterator[list[tuple[str, str]]]:
    """Each run of Chinese in the text, as words with their parts of speech."""
    for run in _HAN_AT_ONCE.findall(text):
        import rjieba

        yield rjieba.tag(run)


def content_words(sentence: str) -> list[str]:
    """The nouns of Chinese and Japanese, and any other language's words that are not stop words."""
    words = [word for word in _SPACED_WORD.findall(sentence) if _is_content(word)]
    if _HIRAGANA.search(sentence):
        return words + _JAPANESE_NOUN.findall(sentence)
    return words + [word for run in _tagged(sentence) for word, tag in run if tag in _NOUN_TAGS and len(word) > 1]


def small_quantities(sentence: str) -> Iterator[str]:
    """Each number under 100 with the word that gives it meaning: `4 people`, `gate 12`, `66 号`."""
    for number in _SHORT_NUMBER.finditer(sentence):
        start, end = number.span()
        after = _NEXT_WORD.match(sentence, end)
        before = _LAST_WORD.search(sentence, max(0, start - _LONGEST_WORD), start)
        if after and _is_content(unit := next(_tagged(after[1]), [(after[1], "")])[0][0]):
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


def plain(text: str) -> str:
    """The text as a reader takes it: without JSON's escapes, or commas between thousands."""
    if "\\" in text:
        text = _ESCAPE.sub(_unescaped, text)
    return _THOUSANDS.sub("", text)


def _unescaped(found: re.Match[str]) -> str:
    character: str = json.loads(f'"{found[0]}"')
    return " " if "\ud800" <= character <= "\udfff" else character


def visible(message: Message) -> str:
    """All that a model can read in the message."""
    return plain("\n".join((*message.texts, *(call.arguments for call in message.calls))))


def atoms(text: str) -> set[str]:
    """Keys for an index: a text that holds a value has all of the value's atoms."""
    found = set(_ATOM.findall(text))
    if not text.isascii():
        found.update(pair for run in _UNSPACED.findall(text) for pair in map(str.__add__, run, run[1:]))
        if _OTHER_LETTER.search(text):
            found.update(filterfalse(str.isascii, _SPACED_WORD.findall(text)))
    return found


def holds(text: str, value: str) -> bool:
    """Whether the value is there in its own right: 4821 is not in 148213."""
    start = text.find(value)
    while start >= 0:
        end = start + len(value)
        if not (_joined(text[start - 1 : start], value[0]) or _joined(text[end : end + 1], value[-1])):
            return True
        start = text.find(value, start + 1)
    return False


def _joined(outside: str, inside: str) -> bool:
    return len(pair := outside + inside) == 2 and pair.isascii() and pair.isalnum()


def used_by(reply: Message, vocabulary: Set[str]) -> list[Spellings]:
    """The values in the reply's text and calls. `vocabulary` has the conversation's atoms: a word there is no name."""
    found = list(_in_prose(plain(reply.text), vocabulary))
    for _, text in _arguments(reply):
        argument = plain(text).strip()
        parts = list(_in_prose(argument, vocabulary))
        found += [(argument, *(part[0] for part in parts))] if _is_one_value(argument) else parts
    return _usable(found)


def edited_lines(reply: Message) -> Iterator[str]:
    """The longest lines that each of the reply's edits replaces. An edit fails unless it spells them exactly."""
    for name, text in (("", reply.text), *_arguments(reply)):
        if _OLD_TEXT.match(name):
            old = [text]
        else:
            old = _REMOVED_LINE.findall(text) if _PATCH.search(text) else _SEARCH_BLOCK.findall(text)
        lines = dict.fromkeys(plain(line).strip() for block in old for line in block.split("\n"))
        telling = (line for line in lines if _SHORTEST_LINE <= len(line) <= _LONGEST_LINE)
        yield from nlargest(_LINES_OF_AN_EDIT, telling, key=len)


def _usable(found: Iterable[Spellings]) -> list[Spellings]:
    values = ([_NO_CENTS.sub(r"\1", value) for value in spellings if len(value) <= _LONGEST] for spellings in found)
    sized = (tuple(v for v in spellings if len(v) >= _SHORTEST or _SHORT_CODE.fullmatch(v)) for spellings in values)
    return list(dict.fromkeys(filter(None, sized)))


def _is_one_value(argument: str) -> bool:
    if len(argument) > _LONGEST or "\n" in argument:
        return False
    words = argument.split()
    return len(words) == 1 or (len(words) <= _MOST_WORDS and not argument.islower())


def _arguments(reply: Message) -> Iterator[tuple[str, str]]:
    """Each text or number in the reply's calls, however deep, with its name."""
    for call in reply.calls:
        try:
            waiting = [("", json.loads(call.arguments, parse_int=str, parse_float=str))]
        except (ValueError, RecursionError):
            waiting = [("", call.arguments)]
        while waiting:
            name, value = waiting.pop()
            if isinstance(value, str):
                yield name, value.encode(errors="replace").decode()
            elif isinstance(value, dict | list):
                waiting += reversed(value.items() if isinstance(value, dict) else [(name, item) for item in value])


def _in_prose(text: str, vocabulary: Set[str]) -> Iterator[Spellings]:
    named = {} if text.isascii() else dict(_named_codes(text))
    for token in _TOKEN.findall(text):
        shouted = token.isalpha() and token.isupper() and token.lower() in vocabulary
        if len(token) <= _LONGEST and _UNLIKE_A_WORD.search(token) and not shouted:
            yield (named[token], token) if token in named else (token,)
    for name in _CAPITALISED.findall(text):
        if rare := [word for word in name.split() if word.lower() not in vocabulary]:
            yield (name, *rare)
    for words in _tagged(text):
        yield from _chinese_names(words)


def _named_codes(text: str) -> Iterator[tuple[str, str]]:
    """Each short code that follows a Chinese noun, and the two together, as in a product's name."""
    for found in _NAMED_CODE.finditer(text):
        word, tag = next(_tagged(found["name"]))[-1]
        if tag.startswith("n"):
            yield found["code"], text[found.end("name") - len(word) : found.end()]


def _chinese_names(words: list[tuple[str, str]]) -> Iterator[Spellings]:
    """Each stretch of nouns that has a proper noun in it."""
    for is_noun, stretch in groupby(words, lambda word: word[1].startswith("n")):
        nouns = list(stretch) if is_noun else []
        proper = [word for word, tag in nouns if tag in _PROPER_NOUNS]
        if proper or (len(nouns) > 1 and any(tag == _TRADE_NAME for _, tag in nouns)):
            yield ("".join(word for word, _ in nouns), *proper)
