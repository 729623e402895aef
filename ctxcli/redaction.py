"""Takes card numbers, national ID numbers, passwords and API keys out of text before it is stored.

Memory, the cache of model replies and the proxy's log all use it.
It is best effort. A secret is known by its shape, or by a word nearby that names it. In doubt, the text goes.
"""

import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import combinations, islice

from ctxcli.core import lazy
from ctxcli.core.errors import CtxError
from ctxcli.core.markers import REDACTED
from ctxcli.tokens.tokenizer import token_ranks

Span = tuple[int, int]

_FLAGS = re.ASCII | re.IGNORECASE | re.VERBOSE
# One character for one, so that a position in the plain text is a position in the original.
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u3000\u00a0\u2009\u202f\u2010\u2011\u2012–’", "    ----'"
)
_PLAIN |= {zero + digit: ord(str(digit)) for zero in (0x660, 0x6F0, 0x966) for digit in range(10)}  # Arabic, Devanagari
_COMMON_RANK = 50_000  # a word that is one token below this number is an everyday word
_REACH = 60  # characters after a name such as "passport" in which its value is looked for
_SHORT_ANSWER = 60  # characters
_MOST_REPEATED, _LONGEST_REPEATED = 32, 200  # secrets whose repeats are looked for, and their characters

# Known by their layout alone, so that a mistyped one goes too. An order number can look the same.
_ID_LAYOUTS = lazy.pattern(
    r"""(?<![A-Za-z\d]) (?:
        [1-9]\d{5} [ -]? (?:19|20)\d\d [ -]? [01]\d[0-3]\d [ -]? \d{3}[\dXx]  # China
      | (?<!-) \d{3}-\d\d-\d{4} (?!-\d)                                       # United States
      | [A-CEGHJ-TW-Z]{2} \ ?\d\d \ ?\d\d \ ?\d\d \ ?[A-D]                    # United Kingdom
      | \d\d[01]\d[0-3]\d-[1-8]\d{6}                                          # South Korea
      | \d{3}\.\d{3}\.\d{3}-\d\d                                              # Brazil
      | [2-6]\d{3} (?: [\s./-]{1,3} \d{4} ){3} (?: [\s./-]{1,3} \d{1,4} ){0,4}  # a card, its expiry and its code
      | (?<![\w/-]) (?=[\w-]{32}) (?=[\w-]{0,40}[a-z]) (?=[\w-]{0,40}[A-Z]) (?=[\w-]{0,40}\d)
        (?:\w{1,12}-)? [A-Za-z\d]{32,}                                        # a long random string
    ) (?![A-Za-z\d])""",
    re.ASCII | re.VERBOSE,
)
# Known by their check digits. Each group is named after the module of python-stdnum that checks it.
_CHECKED_IDS = lazy.pattern(
    r"""(?<![A-Z\d]) (?:
        (?P<cn__ric> \d{17}[\dX] )
      | (?P<es__nif> [XYZ\d]\d{7}-?[A-Z] )
      | (?P<fr__nir> [12] (?:\ \d\d){3} (?:\ \d{3}){2} \ \d\d )
      | (?P<in___aadhaar> (?<!\d\ ) \d{4}\ \d{4}\ \d{4} (?!\ \d) )
      | (?P<it__codicefiscale> [A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z] )
      | (?P<mx__curp> [A-Z]{4}\d{6}[A-Z]{6}[A-Z\d]\d ) ) (?![A-Z\d])""",
    _FLAGS,
)
_KEYS = lazy.pattern(
    r"""(?<![A-Za-z\d]) (?:
        (?: [sr]k[-_] | gh[pousr]_ | github_pat_ | glpat- | xox[a-z]- | hf_ | whsec_ | AIza ) [\w-]{12,}
      | A[KS]IA[A-Z\d]{16}
      | eyJ[\w-]{8,2000} \. [\w-]{8,} \. [\w-]*                               # JSON web token
    ) (?![A-Za-z\d])
    | -----BEGIN[A-Z ]{0,30}PRIVATE\ KEY (?s:.*?) (?: -----END[A-Z ]{0,40}----- | \Z )
    | (?<=hooks\.slack\.com/services/) [\w/]+
    | (?<=://) [^\s/:@]{0,100} : [^\s/]{1,200} (?=@)                          # the login in a URL""",
    re.ASCII | re.VERBOSE,
)
# Known by their place in a header, a URL or a command line.
_CREDENTIALS = lazy.pattern(
    r"""(?: (?i: authorization ["']? \ ?[:=]\ ? ["']? (?: basic | bearer | token | negotiate | ntlm | apikey ) \ )
      | (?i: authorization ["']? \ ?[:=]\ ? ["']? ) (?= [\w+/=.-]{16} )
      | \b Basic\  (?= [A-Za-z\d+/]{0,40} [a-z\d][A-Z] [A-Za-z\d+/]{0,40} [\d=] )
      | (?i: \b cookie: \ ? ) (?= [\w.-]{1,60} = )
      | (?i: [?&;] (?: [\w-]{0,20} (?: signature | credential | token ) | sig | auth | (?:account)?key ) = )
      | \b (?: mysql\w{0,8} | mariadb[\w-]{0,8} | 7za? | rar ) \ (?: [^\n|;]{0,200}? \ )? -p
      | \b (?: sshpass | mongo\w{0,8} | login ) \ (?: [^\n|;]{0,200}? \ )? -p\ ?
      | \b redis-cli \ (?: [^\n|;]{0,200}? \ )? -a\  | \b (?: sqlcmd | (?:un)?zip ) \ (?: [^\n|;]{0,200}? \ )? -P\ ?
      | (?<!\S) -p (?= [A-Za-z!@\#$%]{1,40} \d | [A-Z][A-Za-z] )
      | (?<!\S) (?: -u | --user | --proxy-user ) [ =]? ["']? [A-Za-z][\w.@-]{0,60} :
      | (?<!\S) -- (?: [a-z]{1,12}- )? (?: password | pass | token | secret | api-key ) [ =] (?!-)
      | (?i: \b identified\ by\  ) (?=['"])
    ) (?P<value> "[^"\n]{1,200}" | '[^'\n]{1,200}' | [!\#-%(-~]+ (?: (?: &(?!\w+=) | (?<=;)\ (?=\w+=) ) [!\#-%(-~]+ )*
        (?<![.,;)]) )""",
    re.ASCII | re.VERBOSE,
)
_DIGIT_GROUPS = lazy.pattern(r"(?<![\d+])\d{2,19}(?:(?:\s{1,2}|\ ?[./_-]\ ?)\d{1,19}){0,12}(?!\d)", _FLAGS)
# The first digits and the lengths that the card networks issue.
_CARD_NUMBER = lazy.pattern(r"2[2-7]\d{14}|220\d{14,16}|3\d{13,15}|35\d{15,17}|4\d{12}(?:\d{3}){0,2}|[56]\d{12,18}")
_AFTER_ORDER = lazy.pattern(
    r"(?: \b (?:order|tracking|invoice|booking|ticket) (?:\ (?:number|no\.?|id|reference))? (?:\ is)?"
    r" | (?: 订单 | 单号 | 订单编?号 | 注文番号 ) [是为は]? ) [\s:\#]* $",
    _FLAGS,
)
# Words that name a secret, grouped by what its value looks like.
_NAME = lazy.pattern(
    r"""(?: (?<![a-z]) | (?=[^\x00-\x7f]) ) (?:
        (?P<long> \b (?: card | visa | mastercard | amex | carte | tarjeta | (?:kredit)?karte | cartão )s? (?![a-z])
            | 卡 | カード | 카드 )
      | (?P<identity> \b (?: ssn | social\ (?:security|insurance|is) | national\ (?:id|identity|insurance) | passport
            | nric | (?:id|identity)\ card | (?<=my\ ) id\ number
            | (?:tax|government)\ id | driv(?:er'?s|ing)\ licen[cs]e | aadhaar | dni | nie | cpf
            | pasaporte | passeport | sécurité\ sociale | \w{0,8}ausweis\w{0,6} | reisepass\w{0,6} | codice\ fiscale )\b
            | 身[份分][证證] | 证件 | 护照 | 護照 | マイナンバー | パスポート | 주민등록 | 여권 | паспорт )
      | (?P<short> \b (?: cv[vc]2? | pin | otp | (?:security|verification|one-time|door|access|wi-?fi)\ code
            | cryptogramme | code\ secret ) \b | 验证码 | 安全码 | 暗証番号 )
      | (?P<text> (?<![a-z]) (?: [a-z]{0,12}pass(?:word|wd) | pass(?:code|phrase|wort) | pwd?
            | (?:api|secret|access|private)[ _-]?key
            | (?:api|access|auth|client)[ _-]?(?:token|secret) | (?:token|secret)(?="?\ ?[:=]) | bearer
            | pass (?= "?\ ?[:=] | \ (?:is\ )?[a-z]+\d ) | login (?= \ is\ \S+\ ?/ ) | (?:secret|security)\ answer
            | kennwort | mot\ de\ passe | contraseña | (?<=mi\ )clave | senha | wachtwoord | has[łl]o
            | [sşŞ]ifre[a-z]{0,4} | kata\ sandi | mật\ khẩu ) s? (?![a-z])
            | 密[码碼钥] | 秘钥 | 口令 | パスワード | APIキー | 비밀번호 | 비번
            | [Пп]ароль | पासवर्ड | كلمة\ (?:المرور|السر) )
      | (?P<key> \b (?: key | token | secret ) \b ) )""",
    _FLAGS,
)
_VALUE_SHAPES = {
    "long": lazy.pattern(r"\d(?:[ .-]?\d){12,18}", _FLAGS),
    "identity": lazy.pattern(
        r"(?<![\w-])(?!\d{4}-\d\d-\d\d\b)(?=(?:[A-Z .-]{0,7}\d){6})"  # six digits or more, but not a date
        r"[A-Z\d]+(?:[ .-]\d[A-Z\d]*)*(?:[ -]?[A-Z]\b|\([\dA]\))?",
        re.A,
    ),
    "key": lazy.pattern(r"(?<![\w/+-])(?=[a-z/+_-]{0,40}\d)[\w/+-]{20,}=*(?!\.\w|@)", _FLAGS),
    "short": lazy.pattern(r"(?<![\w-])\d{3,8}(?![\w-])", _FLAGS),
}
# "password is ...", "password to ...", 密码是……: the rest of the clause, which may be several plain words.
_STATED = lazy.pattern(
    r"""(?: ["']? \ ? [:=] | 's(?=\ ) | \ ? (?: (?:[就还]|设置?的)?是 | [改换设][成为] | 就用 | 为 | は | [는은] ) :?
      | (?: \ (?:for|of|on) (?:\ [\w@.'-]{1,40}){1,4}? )?
        \ (?:is|was|est|es|ist|lautet|é|è|-|—|->|will\ be) (?=[\s:]) :?
      | \ to (?= \ \S{1,100} (?<![,.;]) (?: [,.;]\s | \.?$ ) ) | (?=\ ") )
    (?!\s* (?: not | n't | wrong | incorrect | invalid | expired | still | too | being | reset | 什么 | 多少 | [不错] )
        (?![\w!-]) )
    \s* (?P<value> "[^"\n]{1,200}" | \S.{0,200}? (?= [,;.]\s | \.?$ | \n | 。 | \ and\  | , [^\x00-\x7f] ) )""",
    _FLAGS,
)
_CLAUSE_END = lazy.pattern(r"[.?!,;]\s|[,;?!](?=[^\x00-\x7f])|[。、\n]", _FLAGS)
# In an alphabet with letter case, and not part of an id or an address. Scripts without spaces do not show their words.
_WORD = lazy.pattern(r"(?<![\w@/À-ӿ-])(?<!\w\.)[a-zÀ-ӿ][\wÀ-ӿ]{3,}(?![\w@/À-ӿ-]|\.\w)", _FLAGS)
_SENTENCE_END = lazy.pattern(r"[.?!]\s|[。\n]", _FLAGS)
_TOKEN = lazy.pattern(r"(?![:=])[!-~]{3,}(?<![,.;:?])", _FLAGS)
_NOT_A_WORD = lazy.pattern(r"\d.*\d.*\d|[A-Za-z].*\d|\d.*[A-Za-z]{3}|[a-z][A-Z]|\w[!#$%&*@^_+]+\w", re.ASCII)
_CONTACT = lazy.pattern(r"https?://|[\w.+-]{1,64}@[\w-]{1,63}\.\w", _FLAGS)


def checked_patterns(patterns: str | Iterable[str] | None) -> tuple[str, ...]:
    """The values of `--redact`. Raises `CtxError` for one that is not a regular expression."""
    given = (patterns,) if isinstance(patterns, str) else tuple(patterns or ())
    for pattern in given:
        try:
            re.compile(pattern)
        except (re.error, OverflowError) as error:
            raise CtxError(f"--redact {pattern!r} is not a regular expression: {error}") from error
    return given


def redact(text: str, previous: str = "", patterns: tuple[str, ...] = ()) -> str:
    """`text` with each secret, and each match of the user's own `patterns`, replaced by `[redacted]`.

    `previous` is the message before it, which may ask for a secret, or give one that this message repeats.
    """
    spans = [*secret_spans(text, previous), *pattern_spans(text, patterns)]
    earlier = (previous[start:end] for start, end in secret_spans(previous))
    known = distinctive([*(text[start:end] for start, end in spans), *earlier])
    return without(text, [*spans, *repeat_spans(text, known)])


def secret_spans(text: str, previous: str = "") -> list[Span]:
    """The places of the secrets in `text`, including a short answer to a `previous` message that asks for one."""
    plain = text.translate(_PLAIN)
    spans = list(_secrets(plain))
    if len(plain) <= _SHORT_ANSWER:
        asked = previous[-2 * _REACH :].translate(_PLAIN)
        for name in _NAME.finditer(asked):
            spans += _values(plain, name.lastgroup or "", 0, len(plain))
            if name.lastgroup == "text" and _TOKEN.fullmatch(plain.strip()):
                spans += [(0, len(text))] if asked.rstrip().endswith(("?", ":")) else _rare_words(plain, 0, len(plain))
    return spans


def pattern_spans(text: str, patterns: tuple[str, ...]) -> list[Span]:
    return [found.span() for pattern in patterns for found in re.finditer(pattern, text)]


def distinctive(secrets: Iterable[str]) -> list[str]:
    """The secrets that are unlike ordinary words, and so can be removed wherever else they appear."""
    plain = (secret.translate(_PLAIN).strip("\"'") for secret in dict.fromkeys(secrets))
    return list(islice((s for s in plain if len(s) <= _LONGEST_REPEATED and _NOT_A_WORD.search(s)), _MOST_REPEATED))


def repeat_spans(text: str, secrets: list[str]) -> list[Span]:
    plain = text.translate(_PLAIN) if secrets and not text.isascii() else text
    return pattern_spans(plain, tuple(rf"(?<!\d){re.escape(secret)}(?!\d)" for secret in secrets if secret in plain))


def without(text: str, spans: Iterable[Span]) -> str:
    """`text` with `[redacted]` in place of each span. Spans that overlap become one."""
    pieces, done = [], 0
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if start >= done:
            pieces += [text[done:start], REDACTED]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _secrets(text: str) -> Iterator[Span]:
    yield from (found.span() for found in _KEYS.finditer(text))
    yield from (found.span("value") for found in _CREDENTIALS.finditer(text))
    yield from (found.span() for found in _ID_LAYOUTS.finditer(text) if not _is_order(text, found.start()))
    yield from (found.span() for found in _CHECKED_IDS.finditer(text) if _is_valid(found.lastgroup or "", found[0]))
    # A run of digit groups goes whole, since the expiry and the code often follow the card number.
    yield from (run.span() for run in _DIGIT_GROUPS.finditer(text) if len(run[0]) >= 13 and _holds_card(run[0]))
    for name in _NAME.finditer(text):
        kind = name.lastgroup or ""
        stop = _SENTENCE_END.search(text, name.end() + 2, name.end() + _REACH)
        reach = stop.start() + 1 if stop else name.end() + _REACH
        yield from _passwords(text, name, reach) if kind == "text" else _values(text, kind, name.end(), reach)


def _passwords(text: str, name: re.Match[str], reach: int) -> list[Span]:
    """What is stated as the password or looks like one. Failing that, the rare words in the name's clause."""
    spans = []
    if stated := _STATED.match(text, name.end()):
        spans.append(stated.span("value"))
        reach = stated.end() + len(", x")  # a comma may be part of it
    start, end = _clause(text, *name.span())
    spans += _values(text, "text", name.end(), reach)
    spans += (span for span in _values(text, "text", start, name.start()) if span[1] <= name.start())
    if REDACTED in text[start:end]:  # the password has already gone
        return spans
    rare = [span for span in _rare_words(text, start, end) if span[1] <= name.start() or span[0] >= name.end()]
    # A value is found by its ASCII characters, and may be only part of a word.
    return spans + [word for word in rare if not spans or any(word[0] < b and a < word[1] for a, b in spans)]


def _clause(text: str, start: int, end: int) -> Span:
    """The clause around a name. A comma straight after the name may lead to its value, and so does not end it."""
    earliest = max(0, start - _REACH)
    before = [found.end() for found in _CLAUSE_END.finditer(text, earliest, start + 1)]
    after = _CLAUSE_END.search(text, end + text.startswith(",", end), end + _REACH)
    return max(before, default=earliest), after.start() if after else end + _REACH


def _rare_words(text: str, start: int, end: int) -> Iterator[Span]:
    """However a password is worded, it is seldom an everyday word."""
    for word in _WORD.finditer(text, start, end + _LONGEST_REPEATED):
        if word.start() >= end:
            break
        first, *more = token_ranks(f" {word[0].lower()}")
        if (more or first > _COMMON_RANK) and not _is_order(text, word.start()):
            yield word.span()


def _values(text: str, kind: str, start: int, last_start: int) -> Iterator[Span]:
    """What could be a secret of this kind, among the words that begin in a stretch of the text."""
    for found in _VALUE_SHAPES.get(kind, _TOKEN).finditer(text, start, last_start + 500):
        if found.start() >= last_start:
            break
        is_secret = kind in _VALUE_SHAPES or (_NOT_A_WORD.search(found[0]) and not _CONTACT.match(found[0]))
        if is_secret and not _is_order(text, found.start()):
            yield found.span()


def _holds_card(run: str) -> bool:
    groups = re.findall(r"\d+", run)
    stretches = (groups[first:last] for first, last in combinations(range(len(groups) + 1), 2))
    # Part of a run counts only if it is grouped as cards are. Anything else is more often an order number or a list.
    numbers = ("".join(part) for part in stretches if len(part[0]) in (4, 6, 8) or len(part) == 1 or part == groups)
    return any(_CARD_NUMBER.fullmatch(number) and _is_valid("luhn", number) for number in numbers)


def _is_valid(checker: str, number: str) -> bool:
    return bool(import_module(".".join(["stdnum", *checker.rsplit("__", 1)])).is_valid(number))


def _is_order(text: str, start: int) -> bool:
    """Whether a word such as "order" comes just before. That clears a doubtful value, never one with a valid check."""
    return bool(_AFTER_ORDER.search(text, max(0, start - 30), start))
