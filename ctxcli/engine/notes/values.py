"""Finds values in prose by their shape. Every repeat is bounded, so that no input can make matching slow.

A kind only ranks the sentence that holds it, and is never shown, so a wrong guess cannot make a note false.
"""

import re
import unicodedata
from typing import NamedTuple

from ctxcli.core import lazy
from ctxcli.engine.notes.layout import HAN

MONTHS = "january february march april may june july august september october november december".split()
_MONTH = f"(?i:{'|'.join(MONTHS)}|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)"
_DAY = r"\d{1,2}(?:st|nd|rd|th)"
_NUMBER = r"\d{1,12}(?:[,.\ ]\d{3}){0,4}(?:[.,]\d{1,4})?"
_STREET = "(?:Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane|Ln|Drive|Dr|Court|Ct|Way|Place|Terrace|Square|Close|Row)"

CONTACT_KINDS = frozenset({"phone", "email", "address"})
URL = rf"https?://[^\s<>\"'`)\]{HAN}，。；）]{{1,500}}(?<![.,;:!?])"
EMAIL = r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,5}"
ISO_DATE = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
FILE_TYPES = (
    "(?:py|pyi|js|jsx|ts|tsx|json|jsonl|ya?ml|toml|ini|cfg|md|rst|txt|csv|log|sh|sql|html|css|xml|go|rs|java|rb|php"
    "|c|h|cpp|pdf|docx?|xlsx?|png|jpe?g|zip)"
)

# In order of precedence.
_SHAPES = {
    "url": URL,
    "email": EMAIL,
    "path": rf"""(?:~|\.\.?)?(?:/[\w.@-]{{1,80}}){{2,20}}(?<!\.) | [A-Za-z]:(?:\\[\w.-]{{1,80}}){{1,20}}(?<!\.)
        | (?:[\w.-]{{1,80}}/){{0,20}}[\w-]{{2,80}}\.{FILE_TYPES}\b""",
    "address": rf"""\d{{1,6}}[A-Z]?\ (?:(?:[A-Z][\w'.]{{0,20}}|{_DAY})\ ){{1,4}}{_STREET}\b
        | (?<=[路街道巷弄里同])\ ?\d{{1,5}}\ ?[号弄]""",
    "date": rf"""{ISO_DATE}(?![\d-]) | \d{{1,2}}[/.]\d{{1,2}}[/.]\d{{2,4}}\b
        | {_MONTH}\.?\ (?:the\ )?(?:{_DAY}|\d{{1,2}})\b(?!:) | (?:{_DAY}(?:\ of)?|\d{{1,2}})\ {_MONTH}\b | {_DAY}\b
        | \d{{1,2}}\ ?[月월]\ ?\d{{1,2}}\ ?[日号일]""",
    "time": r"\d{1,2}(?::\d\d){1,2} | \d{1,2}\ ?(?:(?i:[ap]\.?m)\b|[点時시])",
    "amount": rf"""[$€£¥₹₩₽]\ ?{_NUMBER} | (?:USD|EUR|GBP|RMB|CNY)\ ?{_NUMBER}
        | {_NUMBER}\ ?(?:(?i:dollars?|euros?|pounds|yuan|usd|eur|gbp|rmb)\b|万?美?[元块円€₽원])""",
    "phone": r"""(?:\+\d{1,3}[ -]?(?:\(?\d{1,4}\)?[ .-]?){1,3}\d{3,4}[ .-]?\d{3,4} | \(\d{2,4}\)\ ?\d{3,4}[ .-]?\d{4}
        | (?:1-)?\d{3,5}[ .-]\d{3,4}[ .-]\d{3,4} | 0\d{2,4}[- ]?\d{6,8} | 1[3-9]\d{9} | 555-\d{4})(?![\w-]|\ \d)""",
    "error": r"""(?:HTTP|[Ee]rror(?:\ code)?|[Ss]tatus)\ \d{3,5}\b | [A-Z]\w{2,40}(?:Error|Exception)\b
        | (?:ERR|ERROR|E)(?:_[A-Z\d]{1,30}){1,6}\b""",
    "id": r"""(?!\d{1,4}-?[a-z]{1,12}\b|\d{1,4}-\d{1,4}(?![\w-]))
            (?=[\w-]{0,63}\d)(?=[\w-]{0,63}[A-Za-z])[A-Za-z\d][\w-]{2,62}[A-Za-z\d](?![\w-])
        | \#\d{3,20}\b | \d{2,12}(?:-\d{2,12}){2,6}\b | \d{4}(?:\ \d{4}){2,5}\b | \d{5,40}\b(?![.,]\d|\ ?[元块])""",
    "number": _NUMBER,
}
_VALUE = lazy.pattern(
    r"(?<![\w/])(?:" + "|".join(f"(?P<{kind}>{shape})" for kind, shape in _SHAPES.items()) + ")", re.ASCII | re.VERBOSE
)
_MAY_HOLD_ONE = lazy.pattern(r"[\d@/\\_]|[a-z]\.[a-z]|Error|Exception")


class Value(NamedTuple):
    kind: str  # a key of `_SHAPES`
    text: str


def find_values(text: str) -> list[Value]:
    """In order of position, with full-width digits and letters read as plain ones."""
    if not _MAY_HOLD_ONE.search(text):
        return []
    return [Value(found.lastgroup or "", found[0]) for found in _VALUE.finditer(unicodedata.normalize("NFKC", text))]
