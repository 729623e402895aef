"""Which of the two languages that notes are headed in suits a text."""

from typing import Literal

from ctxcli.core import lazy

Language = Literal["en", "zh"]

HAN = "\u3400-\u9fff"
_HAN = lazy.pattern(f"[{HAN}]")
_KANA = lazy.pattern("[\u3040-\u30ff]")
_LATIN_WORD = lazy.pattern("[A-Za-z]+")
_SAMPLE = 400  # characters that decide a text's language


def chinese_lead(text: str) -> int:
    """Positive where the text is mainly Chinese. Japanese shares its characters, and is told by its kana."""
    han, kana, latin = (len(pattern.findall(text, 0, _SAMPLE)) for pattern in (_HAN, _KANA, _LATIN_WORD))
    return han - 3 * kana - latin
