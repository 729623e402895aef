"""Stand-ins for tokenizers that are not published: o200k_base, corrected for how each one is seen to differ."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctxcli.tokens.tokenizer import BuiltIn

_DIGITS_ONLY = bytes(byte if byte in b"0123456789" else ord(" ") for byte in range(256))
_DIGITS_AS_ZERO = _DIGITS_ONLY.translate(bytes.maketrans(b"123456789", b"0" * 9))


@dataclass(frozen=True)
class Estimate:
    scale: float = 1
    per_newline: float = 0
    splits_digits: bool = False  # one token a digit, where o200k_base takes three at a time

    def __call__(self, texts: Sequence[str]) -> list[int]:
        return [self._corrected(text, count) for text, count in zip(texts, BuiltIn()(texts), strict=True)]

    def _corrected(self, text: str, count: int) -> int:
        estimate = self.scale * count + self.per_newline * text.count("\n")
        if self.splits_digits:
            digits = b" " + text.encode(errors="replace").translate(_DIGITS_AS_ZERO)
            # Within each run, every digit but the first of each three is a token more.
            estimate += 2 * digits.count(b"000") + digits.replace(b"000", b"").count(b"00")
        return round(estimate)
