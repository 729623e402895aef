"""Counts the tokens of bare texts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import toktok

from ctxcli.core.errors import CtxError, Status, unknown_name

Tokenizer = Callable[[Sequence[str]], list[int]]

_BUILT_IN = ("o200k_base", "cl100k_base", "o200k_harmony")
_WORTH_A_BATCH = 20_000  # characters; setting up a batch takes longer than counting a short conversation
_WORTH_THREADS = 100_000  # characters; starting threads takes longer than counting fewer
_LONGEST_PIECE = 500_000  # tiktoken's pattern overflows its stack on a run of about a million spaces
_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Half of a surrogate pair has no UTF-8 form. Providers count it as the replacement character."""
    return _SURROGATE.sub("\ufffd", text)


@dataclass(frozen=True)
class BuiltIn:
    """A vocabulary that ships inside toktok, so that nothing is downloaded."""

    encoding: str = "o200k_base"

    def __call__(self, texts: Sequence[str]) -> list[int]:
        try:
            return self._count(texts)
        except (UnicodeError, TypeError):
            return self._count([well_formed(text) for text in texts])

    def _count(self, texts: Sequence[str]) -> list[int]:
        size = sum(map(len, texts))
        if size < _WORTH_A_BATCH and self.encoding in _BUILT_IN:  # the others' text is normalised by `batch_count`
            return list(map(toktok._encoding(self.encoding).count, texts))
        counts: list[int] = toktok.batch_count(texts, self.encoding, 0 if size > _WORTH_THREADS and texts[1:] else 1)
        return counts


@cache
def tiktoken_named(name: str, may_download: bool) -> Tokenizer:
    """An encoding of tiktoken's, by its own name or a model's. Only those that are not built in are downloaded."""
    if name in _BUILT_IN:
        return BuiltIn(name)
    import tiktoken

    if name not in tiktoken.list_encoding_names():
        try:
            return tiktoken_named(tiktoken.encoding_name_for_model(name), may_download)
        except KeyError:
            raise unknown_name("tiktoken encoding", name, tiktoken.list_encoding_names()) from None
    if not may_download:
        raise download_refused(f"tiktoken:{name}")
    try:
        encoding = tiktoken.get_encoding(name)
    except (OSError, ValueError) as error:
        hint = "Set TIKTOKEN_CACHE_DIR to a folder that holds it, or leave out --tokenizer."
        cause = f"cannot download the vocabulary of {name} ({type(error).__name__})"
        raise CtxError(cause, hint=hint, status=Status.SERVICE_FAILED) from error

    def count(text: str) -> int:
        pieces = (text[start : start + _LONGEST_PIECE] for start in range(0, len(text), _LONGEST_PIECE))
        return sum(len(encoding.encode_ordinary(piece)) for piece in pieces)

    return lambda texts: [count(text) for text in texts]


def download_refused(name: str) -> CtxError:
    hint = "If you trust the file, name it with --config ctx.toml."
    return CtxError(f"a project's ctx.toml cannot have a tokenizer downloaded, as {name} would be", hint=hint)


def token_ranks(text: str) -> list[int]:
    """The text's tokens in the default vocabulary, where a lower number is a commoner string."""
    ranks: list[int] = toktok._encoding("o200k_base").encode_ordinary(text)  # its public functions only count
    return ranks
