"""Rows of a database export or a spreadsheet, as chat messages.

A row is one message, or a question with its answer. A log of an API's own messages is read as rows too, so that it can
have the same columns beside them; those messages keep all their fields.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar
from unicodedata import normalize

from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Json
from ctxcli.formats.columns import (
    TOKEN_FIELDS,
    TableNames,
    cell_text,
    cell_value,
    choose_columns,
    field_of,
    listing,
    plain,
)
from ctxcli.formats.entries import GROUP_KEYS, LOG_KEYS, USAGE_KEYS
from ctxcli.formats.fields import ROLES, Malformed, decoded, first, identifier, json_text
from ctxcli.formats.timestamps import read_timestamp

T = TypeVar("T")

# Fields of a message, or of its log, that a table may have a column for.
_CARRIED = {plain(key): key for key in ("tool_calls", "tool_call_id", "usage", "pinned", "intent", "latency_ms")}
_COUNTERS = ("id", "messageid", "msgid", "seq", "sequence", "消息id")
_ID = re.compile(".(id|no|号)$")
_OF_ONE_TURN = re.compile("message|msg|turn|request|response|call|trace|span|run|step|task|parent|token|latency")
_USAGE_HOLDERS = ("metadata", "messagemetadata", "responsemetadata")
_TOTALS = ("tokens", "totaltokens", "总tokens", "总token", "总token数")
_NOT_USAGE = re.compile("max|limit|time|latency|price|cost|per|access|auth|最大|上限|限制|价|费|耗时|速度")
_COST = re.compile(r"(?:(?:total[ _]?)?cost|total[ _]?price|总?(?:费用|花费|成本))[ _/(]*([^()]*)\)?", re.IGNORECASE)
_AMOUNT = re.compile(r"([^\d.\s-]*)\s*(\d*\.?\d+(?:[eE]-\d+)?)\s*(\D*)")
_CURRENCIES = {"$": "USD", "美元": "USD", "€": "EUR", "欧元": "EUR", "£": "GBP", "日元": "JPY", "港元": "HKD"}
_CURRENCIES |= dict.fromkeys(("RMB", "元", "人民币", "¥"), "CNY")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}(?:[,.'’\s]\d{3})+")
_ROUNDED = re.compile(r"\d[.,]\d+[Ee]\+\d+")
_YEAR_LAST = re.compile(r"(\d\d?)([-/])(\d\d?)\2(\d{4})")
_CLOCK = re.compile(r"\d\d?:\d\d")
_SPREADSHEET_DAYS = re.compile(r"[3-6]\d{4}(\.\d+)?")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


def _currency_of(text: str) -> str | None:
    name = text.strip().upper()
    return _CURRENCIES.get(name) or (name if re.fullmatch("[A-Z]{3}", name) else None)


class UnknownRole(Malformed):
    hint = "Say which it is with --role, as in --role user=NAME or --role assistant=NAME."


@dataclass(frozen=True)
class Table:
    """How the rows of one file are read."""

    names: TableNames
    columns: Mapping[str, str]  # by field; empty text where the user says that no column holds it
    header: frozenset[str]
    is_log: bool  # each row is a message in some API's format
    newest_first: bool = False
    day_first: bool | None = None  # in dates such as 01/02/2026, where another date of the file shows it

    @classmethod
    def of(cls, rows: Sequence[Json], names: TableNames, is_log: bool, place: str) -> "Table":
        """From a file's first rows. Raises `CtxError` where the user has to say which column is meant."""
        header = frozenset(name for row in rows for name in row)
        settled = {}
        if is_log:
            settled = {"role": "role", "content": "content"}
            if key := next((key for key in GROUP_KEYS if key in header), None):
                settled["conversation"] = key
        table = cls(names, choose_columns(rows, names, place, settled), header, is_log)
        return replace(table, newest_first=table._is_newest_first(rows))

    def widened(self, rows: Sequence[Json], place: str) -> "Table":
        """With the columns that only these later rows have, as rows of JSON can."""
        if (header := self.header.union(*rows)) == self.header:
            return self
        columns = choose_columns(rows, self.names, place, {"conversation": "", **self.columns})
        if "conversation" not in self.columns:  # the rows were not grouped by it
            del columns["conversation"]
        return replace(self, columns=columns, header=header)

    @property
    def input_column(self) -> str:
        """The column of all the input tokens, or else of those that missed the cache, or empty text."""
        return self.columns.get("input_tokens") or self.columns.get("uncached_tokens", "")

    def cell(self, row: Json, field: str) -> str:
        return cell_value(row.get(column)) if (column := self.columns.get(field)) else ""

    def conversation(self, row: Json) -> str:
        """The id of the row's conversation, or empty text."""
        if self.is_log and self.columns.get("conversation", GROUP_KEYS[0]) in GROUP_KEYS:
            named = self.names.columns.get("conversation")
            return identifier(row, *([named] if named in GROUP_KEYS else GROUP_KEYS)) or ""
        return self.cell(row, "conversation")

    def shows_day_first(self, row: Json) -> bool | None:
        """Whether this row's date has the day before the month. None if it does not show that."""
        date = _YEAR_LAST.match(self._time_text(row))
        return int(date[1]) > 12 if date and max(int(date[1]), int(date[3])) > 12 else None

    def in_order(self, items: Sequence[T], row_of: Callable[[T], Json]) -> Sequence[T]:
        """One conversation's rows, oldest first. A log's own order stands, unless it is the reverse of that."""
        orders = [items[::-1], items] if self.newest_first else [items]
        moments = [] if self.is_log else [self._moment(row_of(item)) for item in items]
        if moments and None not in moments:
            at = {id(item): moment or 0 for item, moment in zip(items, moments, strict=True)}
            orders = [sorted(order, key=lambda item: at[id(item)]) for order in orders]
        elif not (self.newest_first and self.columns.get("time")):
            return orders[0]

        def answered_questions(order: Sequence[T]) -> int:
            roles = (self.names.role(self.cell(row_of(item), "role")) for item in order)
            return sum(pair == ("user", "assistant") for pair in pairwise(roles))

        # A database that sorts newest first may leave rows of the same second either way round.
        return orders[0] if self.is_log or len(orders) == 1 else max(orders, key=answered_questions)

    def messages(self, row: Json) -> list[Json]:
        """The message in a row, or its question and answer. Raises `Malformed`."""
        logged = {"timestamp": self._time(row), "model": self.cell(row, "model")}
        billed = {"usage": self._usage(row)}
        if self.is_log:
            return [self._with_log_fields(row, logged | billed) if "role" in row else row]
        conversation = self.conversation(row)
        if self.columns.get("conversation") and not conversation and not self.columns.get("answer"):
            raise Malformed(f"the row has no {self.columns['conversation']!r}, so its conversation is unknown")
        if _ROUNDED.fullmatch(conversation):
            raise Malformed(f"a spreadsheet has rounded the id {conversation}, so conversations could be merged")
        carried = {key: cell for name, cell in row.items() if (key := _CARRIED.get(plain(name))) and cell_value(cell)}
        billed = {key: decoded(cell) for key, cell in carried.items()} | _filled(billed)
        logged = _filled(logged | {"conversation_id": conversation})
        if not self.columns.get("answer"):
            content = _content(row.get(self.columns["content"]))
            return [{"role": self._role(row), "content": content, **logged, **billed}]
        question, answer = (_content(row.get(self.columns[field])) for field in ("question", "answer"))
        asked = [{"role": "user", "content": question, **logged}] if question else []
        is_answered = answer not in ("", "NULL", "\\N") or "usage" in billed
        return asked + [{"role": "assistant", "content": answer, **logged, **billed}] * is_answered

    def written_by_people(self, rows: Sequence[Json]) -> list[Json]:
        """One conversation's rows that cost nothing, even as replies: a member of staff's, or a fixed greeting."""
        names_models = any(self.cell(row, "model") and self._usage_is_in(row) for row in rows)
        return [
            row
            for row in rows
            if (self.names.is_person(self.cell(row, "role")) or (names_models and not self.cell(row, "model")))
            and not self._usage_is_in(row)
        ]

    def _usage_is_in(self, row: Json) -> bool:
        return self._is_billed(row) or any(self.cell(row, field).strip("0.") for field in TOKEN_FIELDS)

    def user(self, rows: Sequence[Json], place: str, warnings: list[str]) -> str | None:
        """The user of one conversation's rows. Raises `CtxError` if they could be several conversations."""
        column = self.columns.get("user")
        asking = [row for row in rows if self.names.role(self.cell(row, "role")) != "assistant"] if column else []
        users = list(dict.fromkeys(filter(None, (self.cell(row, "user") for row in asking))))
        if "conversation" not in self.names.columns:
            suspects = [*self._columns_that_split(rows), *([column] if column and len(users) > 1 else [])]
            self._refuse_to_merge(suspects, bool(self.conversation(rows[0])), place, warnings)
        return ", ".join(users) or next(filter(None, (self.cell(row, "user") for row in rows if column)), None)

    def _refuse_to_merge(self, suspects: list[str], has_id: bool, place: str, warnings: list[str]) -> None:
        """`suspects` are the columns by which the rows of one conversation could be several."""
        if not suspects:
            if not self.is_log and "conversation" not in self.columns:
                warnings.append(f"{place}: no column names the conversation, so all the rows are read as one")
            return
        as_one = f"--column conversation={self.columns.get('conversation', '')}"
        hint = f"Pass --column conversation={suspects[0]}, or {as_one} to read them as one."
        doubt = CtxError(f"these rows could be several conversations, by {listing(suspects)}", place, hint)
        # A log's messages can have any fields of the user's own, so only an id among them is reason to stop.
        ids = (name for name in suspects if field_of(name) or _ID.search(plain(name)))
        if not self.is_log or any(field_of(name) == "conversation" or not has_id for name in ids):
            raise doubt
        warnings.append(str(doubt))

    def unread_usage(self, rows: Sequence[Json]) -> str | None:
        """A sentence on the columns that have numbers of tokens and are not billed, if there are any."""
        if self.input_column and self.columns.get("output_tokens"):
            return None
        ignored = ("tokens",) if self.is_log else ()
        names = [name for name in self._token_columns if name not in ignored]
        names += [name for name in self._usage_cells if plain(name) not in _USAGE_HOLDERS]
        names += [name for field in TOKEN_FIELDS if (name := self.columns.get(field))]
        if any(cell_value(row.get(name)) for row in rows for name in names if not self._is_billed(row)):
            flags = "--column input_tokens=NAME and --column output_tokens=NAME"
            return f"the usage in {listing(names)} lacks the input or the output. To have it billed, pass {flags}"
        return None

    def _is_billed(self, row: Json) -> bool:
        return _has_usage(row) or any(_usage_in(name, row.get(name)) for name in self._usage_cells)

    def _role(self, row: Json) -> str:
        cell = row.get(self.columns["role"])
        if role := self.names.role(cell):
            return role
        if not cell_value(cell):
            raise Malformed(f"the row has no {self.columns['role']!r}, so it is not a message")
        raise UnknownRole(f"the role {cell_text(cell)[:40]!r} in {self.columns['role']!r} is not known")

    def _with_log_fields(self, row: Json, fields: Json) -> Json:
        """A log's message, with what its other columns say under the names that the readers know."""
        added = {key: value for key, value in fields.items() if value and key not in row}
        if self.columns.get("time") == "created_at":
            added.pop("timestamp", None)
        if isinstance(row.get("usage"), str):
            added["usage"] = decoded(row["usage"])
        if type(row.get("content")) in (int, float):
            added["content"] = cell_text(row["content"])
        spelling = cell_text(row["role"]).strip().lower()
        # The readers know the APIs' own spellings, and `ctx check` has to see those as they were logged.
        if (role := self.names.role(spelling)) and (spelling not in ROLES or spelling in self.names.roles):
            added["role"] = role
        return row | added if added else row

    def _usage(self, row: Json) -> Json | None:
        """The usage in the row's token columns, or else in a cell of JSON. None if it has a `usage` of its own."""
        if _has_usage(row):
            return None
        if not self.input_column:
            return next(filter(None, (_usage_in(name, row.get(name)) for name in self._usage_cells)), None)
        # Under this name, as under OpenAI's, the input includes the cached tokens.
        whole = "input_tokens" if plain(self.input_column) == "inputtokens" else "prompt_tokens"
        columns = {whole: self.input_column, "output_tokens": self.columns.get("output_tokens")}
        columns |= {re.sub(r"\W+", "_", name): name for name in self._token_columns if plain(name) not in _TOTALS}
        usage: Json = _filled({key: token_count(row, column) for key, column in columns.items() if column})
        if usage and self.cell(row, "cached_tokens"):  # even 0, which says that the cache missed
            usage["cached_tokens"] = token_count(row, self.columns["cached_tokens"])
            if not self.columns.get("input_tokens"):
                usage[whole] = usage.get(whole, 0) + usage["cached_tokens"]
        return usage | self._stated_cost(row) if usage else None

    def _stated_cost(self, row: Json) -> Json:
        """The table's own figure, to compare the bill with, if the table says its currency."""
        for column, in_header in self._cost_columns:
            if cell := _AMOUNT.fullmatch(normalize("NFKC", cell_value(row.get(column))[:40])):
                beside = (cell_value(row.get(name)) for name in self._currency_columns)
                if currency := next(filter(None, map(_currency_of, (cell[1], cell[3], in_header, *beside))), None):
                    return {"cost": float(cell[2])} | ({} if currency == "USD" else {"cost_currency": currency})
        return {}

    @cached_property
    def _cost_columns(self) -> list[tuple[str, str]]:
        """Each with the rest of its header, which is its currency or nothing."""
        headers = ((name, _COST.fullmatch(normalize("NFKC", name[:80]).strip())) for name in sorted(self.header))
        return [(name, found[1]) for name, found in headers if found and (not found[1] or _currency_of(found[1]))]

    @cached_property
    def _currency_columns(self) -> list[str]:
        return sorted(name for name in self.header if plain(name) in ("currency", "币种", "货币"))

    @cached_property
    def _token_columns(self) -> list[str]:
        """The columns, beyond the chosen ones, whose names say that they count tokens."""
        others = self.header.difference(self.columns.values(), self._usage_cells)
        return sorted(name for name in others if "token" in (key := plain(name)) and not _NOT_USAGE.search(key))

    @cached_property
    def _usage_cells(self) -> list[str]:
        return sorted(name for name in self.header if plain(name) in (*_USAGE_HOLDERS, "tokenusage"))

    def _time_text(self, row: Json) -> str:
        text = self.cell(row, "time")
        if _CLOCK.match(text):  # the date has a column of its own
            date = next((cell_value(cell) for name, cell in row.items() if plain(name) in ("date", "日期")), "")
            return f"{date.removesuffix('T00:00:00')} {text}".strip()
        return text

    def _time(self, row: Json, guess: bool = False) -> str:
        """The row's time, in a spelling that needs neither the header nor the other rows."""
        text = self._time_text(row)
        if (date := _YEAR_LAST.match(text)) and (guess or self.day_first is not None):
            day, month = (date[1], date[3]) if self.day_first or int(date[1]) > 12 else (date[3], date[1])
            text = f"{date[4]}-{month:0>2}-{day:0>2}{text[date.end() :]}"
        elif _SPREADSHEET_DAYS.fullmatch(text) and not self.is_log:
            text = (_SPREADSHEET_EPOCH + timedelta(seconds=round(float(text) * 86_400))).isoformat()
        return in_utc(text) if self._is_in_utc else text

    @cached_property
    def _is_in_utc(self) -> bool:
        """Whether the time column's name says so, or the table is Dify's own, which names no zone."""
        is_dify = {"from_source", "message_tokens", "answer_tokens"} <= self.header
        return is_dify or self.columns.get("time", "").upper().rstrip(")） ").endswith("UTC")

    def _moment(self, row: Json) -> float | None:
        with suppress(ValueError):
            return read_timestamp(text) if (text := self._time(row, guess=True)) else None
        return None

    def _is_newest_first(self, rows: Sequence[Json]) -> bool:
        """Judged within each conversation, where the rows show it, since conversations can be in any order."""
        counter = next((name for name in sorted(self.header) if plain(name) in _COUNTERS), "")
        by_time = bool(self.columns.get("time"))
        last: dict[str | None, float] = {}
        within, across = Counter[bool](), Counter[bool]()  # of steps back in time, and of steps forward
        for row in rows:
            number = cell_value(row.get(counter))
            if (at := self._moment(row) if by_time else float(number) if number.isdecimal() else None) is not None:
                for key, steps in ((self.conversation(row), within), (None, across)):
                    steps.update([at < last[key]] if last.get(key, at) != at else [])
                    last[key] = at
        steps = within or across
        if not self.is_log:
            return steps[True] > steps[False]
        # A log is usually in order, so one message that was logged late, or ids that happen to fall, are not enough.
        opening = self.names.role(rows[0].get("role")) if rows else None
        signs = (by_time, steps[True] > 1, opening == "assistant")
        return steps[True] > 0 and not steps[False] and opening != "system" and sum(signs) > 1

    def _columns_that_split(self, rows: Sequence[Json]) -> Iterator[str]:
        """The other columns by which these rows fall into several conversations."""
        has_id = bool(self.conversation(rows[0]))
        for name in sorted(self.header.difference(self.columns.values(), LOG_KEYS if self.is_log else ())):
            is_usual = field_of(name) == "conversation"
            if not is_usual and (has_id or field_of(name) or _OF_ONE_TURN.search(plain(name))):
                continue
            roles: dict[str, list[str]] = {}
            for row in rows:
                roles.setdefault(cell_value(row.get(name)), []).append(self.cell(row, "role"))
            is_complete = roles.pop("", None) is None
            has_dialogue = any(len(said) > 1 and (len(set(said)) > 1 or not said[0]) for said in roles.values())
            if len(roles) > 1 and (is_usual or (is_complete and has_dialogue)):
                yield name


def move_usage_to_replies(messages: list[Json]) -> None:
    """Some tables have a request's input tokens on the user's row. This adds them to the reply that follows."""
    for before, reply in pairwise(messages):
        if before.get("role") == "user" and reply.get("role") == "assistant" and isinstance(before.get("usage"), dict):
            own = reply.get("usage")
            reply["usage"] = before["usage"] | (own if isinstance(own, dict) else {})


def in_utc(time: str) -> str:
    """The time, with UTC as its zone if it names none."""
    return f"{time}Z" if re.search(r"(?<![\d+-])\d\d?:\d\d(:\d\d(\.\d+)?)?$", time) else time


def _has_usage(row: Json) -> bool:
    return any(row.get(key) for key in USAGE_KEYS)


def _usage_in(column: str, cell: Any) -> Json | None:
    """The usage in a cell of JSON that is, or holds, an API's usage."""
    held = decoded(cell)
    usage = first(held, "usage", "token_usage", "tokenUsage") if plain(column) in _USAGE_HOLDERS else held
    return usage if isinstance(usage, dict) else None


def _filled(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}


def _content(cell: Any) -> Any:
    return cell if isinstance(cell, list) else json_text(cell) if isinstance(cell, dict | bool) else cell_text(cell)


def token_count(row: Json, column: str) -> int:
    """The whole number in a cell, however a spreadsheet formats it. An empty cell is 0. Raises `Malformed`."""
    text = cell_value(row.get(column))
    digits = re.sub(r"\D", "", text) if _GROUPED_DIGITS.fullmatch(text) else text.replace(",", ".")
    with suppress(ValueError):
        if (count := float(digits or 0)).is_integer() and 0 <= count < 1e15:
            return int(count)
    raise Malformed(f"{column!r} must be a number of tokens, not {text[:40]!r}")
