"""Works out which column of a table holds which field, from its header and the user's `--column` and `--role`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from ctxcli.core.errors import CtxError, unknown_name
from ctxcli.core.transcript import Json

# The usual headers of each field, as `plain` spells them, in order of preference.
_HEADERS = {
    "conversation": "conversationid sessionid conversation session chatid threadid ticketid dialogid dialogueid convid "
    "convoid caseid roomid chatsessionid conversationuuid sessionuuid chat thread ticket ticketno ticketnumber "
    "会话id 会话 会话编号 会话号 会话标识 对话id 对话编号 聊天id 工单id 工单号 工单编号 會話id 對話id",
    "role": "role senderrole sendertype authorrole authortype speaker sender author from messagerole usertype "
    "messagetype msgtype type direction 角色 发送方 发送者 发送人 发言人 发言方 说话人 消息角色 身份 發送者",
    "content": "content text message body messagetext messagecontent messagebody msg msgcontent utterance "
    "内容 消息内容 消息 聊天内容 对话内容 会话内容 文本 正文 內容 訊息",
    "question": "question query usermessage userquery userquestion userinput customermessage prompt input "
    "问题 提问 用户问题 用户提问 客户问题 用户输入 用户消息 問題",
    "answer": "answer reply response assistantmessage assistantresponse assistantreply botmessage botresponse botreply "
    "airesponse aireply aianswer agentreply agentresponse output assistant bot "
    "回答 回复 答案 答复 机器人回复 机器人回答 客服回复 ai回复 ai回答 回复内容 回覆",
    "time": "timestamp createdat createtime createdtime createdon created sentat sendtime senttime datetime "
    "messagetime gmtcreate insertedat time ts date 时间 创建时间 发送时间 消息时间 提问时间 对话时间 时间戳 日期 時間",
    "model": "model modelname modelid llmmodel 模型 模型名称 模型名",
    "user": "userid enduserid enduser customerid visitorid fromenduserid clientid uid openid user customer username "
    "用户id 客户id 访客id 用户编号 客户编号 用户 客户 用户名 用戶id",
    "input_tokens": "inputtokens prompttokens messagetokens tokensin tokensinput intokens inputtoken prompttoken "
    "inputtokencount prompttokencount usageprompttokens usageinputtokens",
    "cached_tokens": "cachedtokens cachedinputtokens promptcachehittokens cachehittokens cachereadtokens",
    "uncached_tokens": "uncachedtokens uncachedinputtokens promptcachemisstokens cachemisstokens",
    "output_tokens": "outputtokens completiontokens answertokens responsetokens tokensout tokensoutput outtokens "
    "outputtoken completiontoken outputtokencount completiontokencount usagecompletiontokens usageoutputtokens",
}
# Chinese headers put the same few words in any order, and also in brackets. The first field whose word is there wins.
_COUNTS_TOKENS = re.compile("token|令牌|词元|缓存未?命中|命中缓存")
_NOT_A_COUNT = re.compile("最大|上限|限制|率|是否|费|价|金额|成本|耗时|时间|延迟|速度|写|创建|思考|推理")
_TOKEN_WORDS = {
    "uncached_tokens": re.compile("未命中|[未非]缓存"),
    "cached_tokens": re.compile("(?<!含)缓存"),
    "input_tokens": re.compile("输入|提示|提问"),
    "output_tokens": re.compile("输出|补全|回答|回复"),
}
_PEOPLE = frozenset(("humanagent", "人工", "人工客服", "人工坐席", "坐席", "座席"))
_ROLE_NAMES = {
    "user": "user human customer client visitor guest buyer caller enduser requester inbound incoming "
    "用户 客户 顾客 访客 买家 客人 用戶 客戶",
    "assistant": "assistant ai bot chatbot robot model gpt chatgpt agent support operator staff seller aiagent "
    f"supportagent outbound outgoing {' '.join(_PEOPLE)} "
    "客服 机器人 助手 智能客服 智能助手 ai助手 ai客服 商家 卖家 機器人",
    "system": "system 系统 系統",
    "developer": "developer",
    "tool": "tool 工具",
}
FIELDS = tuple(_HEADERS)
TOKEN_FIELDS = ("input_tokens", "cached_tokens", "uncached_tokens", "output_tokens")
_RANKS = {name: (field, rank) for field, names in _HEADERS.items() for rank, name in enumerate(names.split())}
_ROLES = {name: role for role, names in _ROLE_NAMES.items() for name in names.split()}
_NOT_PART_OF_A_NAME = re.compile(r"\([^()]*\)|[\W_]")
_NULLS = frozenset(("", "null", "\\n", "n/a", "#n/a", "na", "nan", "none", "-"))
_LISTED = 20


class NoHeader(CtxError):
    """No columns were found that hold messages."""


@dataclass(frozen=True)
class TableNames:
    """What the user calls the columns and the roles."""

    columns: Mapping[str, str]  # by field; empty text means that no column holds it
    roles: Mapping[str, str]  # by the name in the log, as `plain` spells it
    required: frozenset[str] = frozenset()  # fields named by a flag; those in ctx.toml hold where the column exists

    @classmethod
    def of(
        cls, columns: Mapping[str, Any], roles: Mapping[str, Any], column: Sequence[str], role: Sequence[str]
    ) -> "TableNames":
        """From the tables of ctx.toml and, over them, the `KEY=NAME` values of the flags."""
        by_flag = dict(_checked(_pairs(column, "--column", "FIELD"), "field", FIELDS))
        in_file = [(key, name) for key, names in roles.items() for name in (names if type(names) is list else [names])]
        named = _checked([*in_file, *_pairs(role, "--role", "ROLE")], "role", _ROLE_NAMES)
        chosen = dict(_checked(columns.items(), "field", FIELDS)) | by_flag
        return cls(chosen, {plain(name): key for key, name in named}, frozenset(by_flag))

    def role(self, cell: Any) -> str | None:
        """The role that a cell names, if it is a known one."""
        name = plain(cell_text(cell))
        return self.roles.get(name) or _ROLES.get(name)

    def is_person(self, cell: Any) -> bool:
        """Whether the cell names a member of staff, unless the user has said which role it is."""
        return (name := plain(cell_text(cell))) in _PEOPLE and name not in self.roles

    def known_in(self, header: Iterable[str]) -> set[str]:
        """The fields for which a row of cells has a usual or a given header."""
        names = set(map(plain, header)) - {""}
        given = {field for field, name in self.columns.items() if plain(name) in names}
        return given | {_RANKS[name][0] for name in names if name in _RANKS}


def _pairs(values: Sequence[str], flag: str, key: str) -> list[tuple[str, str]]:
    for value in values:
        if "=" not in value:
            raise CtxError(f"{flag} {value!r} is not {key}=NAME")
    return [(value.partition("=")[0], value.partition("=")[2]) for value in values]


def _checked(pairs: Iterable[tuple[str, Any]], kind: str, known: Iterable[str]) -> list[tuple[str, str]]:
    checked = [(key.strip().lower().replace("-", "_"), str(name)) for key, name in pairs]
    for key, _ in checked:
        if key not in known:
            raise unknown_name(kind, key, known)
    return checked


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A header or a role without its letter case, spaces, punctuation or remark in brackets."""
    return _NOT_PART_OF_A_NAME.sub("", normalize("NFKC", name[:200]).casefold()) or name[:200].strip()


@lru_cache(maxsize=4096)
def field_of(header: str) -> str | None:
    """The field that a column of this name usually holds."""
    name = header[:200].casefold()
    counted = (field for field, words in _TOKEN_WORDS.items() if words.search(name))
    is_count = _COUNTS_TOKENS.search(name) and not _NOT_A_COUNT.search(name)
    return (next(counted, None) if is_count else None) or _RANKS.get(plain(header), (None,))[0]


def cell_text(cell: Any) -> str:
    """A cell as it was typed: a spreadsheet stores 4471 as 4471.0, and MongoDB exports an id as {"$oid": "..."}."""
    if type(cell) is str:
        return cell
    if isinstance(cell, dict) and len(cell) == 1 and next(iter(cell)).startswith("$"):
        return cell_text(*cell.values())
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def cell_value(cell: Any) -> str:
    """A cell that is not a message, as text. It is empty where the export wrote its word for no value."""
    text = cell_text(cell).strip()
    return "" if text.lower() in _NULLS else text


def holds_messages(fields: Iterable[str]) -> bool:
    fields = set(fields)
    return {"role", "content"} <= fields or ("answer" in fields and bool(fields & {"question", "user"}))


def choose_columns(rows: Sequence[Json], names: TableNames, place: str, settled: Mapping[str, str]) -> dict[str, str]:
    """The column of each field that these rows have, beside the `settled` ones, in which empty text means none.

    Raises `CtxError` where the user has to say which column is meant.
    """
    header = list(dict.fromkeys(name for row in rows for name in row))
    chosen = dict(settled)
    for field, name in names.columns.items():
        spelled = [name] if name in header or not name else [one for one in header if plain(one) == plain(name)]
        if spelled:
            chosen[field] = spelled[0]
        elif field in names.required and field not in settled:
            raise NoHeader(f"it has no column {name!r}", place, f"Its columns are {listing(header)}.")
    free = (name for name in header if field_of(name) and name not in chosen.values() and not _is_flag(name, rows))
    usual = sorted((_RANKS.get(plain(name), ("", 0))[1], name) for name in free)
    candidates = {field: [name for _, name in usual if field_of(name) == field] for field in FIELDS}
    candidates |= {field: [name] for field, name in chosen.items()}
    candidates["role"].sort(key=lambda name: -sum(bool(names.role(row.get(name))) for row in rows))
    for field in _unused_fields(candidates, chosen, rows, names):
        candidates[field] = []
    if candidates["answer"] and not candidates["question"]:  # columns headed "user" and "assistant"
        candidates["question"] = [name for name in candidates["user"] if plain(name) in _ROLES]
        candidates["user"] = [name for name in candidates["user"] if name not in candidates["question"]]
    for field, found in candidates.items():
        filled = found if field in chosen else [name for name in found if _can_hold(field, name, rows)]
        if len(filled) > 1 and field in ("conversation", "content", *TOKEN_FIELDS) and plain(filled[0]) != "content":
            hint = f"Pass --column {field}=NAME, with the one that is meant."
            raise CtxError(f"the {field.replace('_', ' ')} could be in any of {listing(filled)}", place, hint)
        if filled or (found and field != "time"):
            chosen[field] = (filled or found)[0]
    if not settled and not any(
        chosen.get(a) and chosen.get(b) for a, b in (("role", "content"), ("question", "answer"))
    ):
        missing = " and ".join(f"--column {field}=NAME" for field in ("role", "content") if not chosen.get(field))
        hint = f"Pass {missing}, or name the question's and the answer's columns in the same way."
        raise NoHeader(f"it is not clear which of its columns hold the messages: {listing(header)}", place, hint)
    return chosen


def _unused_fields(
    candidates: Mapping[str, list[str]], chosen: Mapping[str, str], rows: Sequence[Json], names: TableNames
) -> tuple[str, str]:
    """A row is one message, or a question with its answer. Returns the two fields of the kind that it is not."""
    has_roles = any(names.role(row.get(name)) for name in candidates["role"][:1] for row in rows)
    is_message = chosen.get("role") or chosen.get("content") or (has_roles and candidates["content"])
    is_pair = chosen.get("answer") or (candidates["answer"] and not is_message)
    return ("role", "content") if is_pair else ("question", "answer")


def _is_flag(name: str, rows: Sequence[Json]) -> bool:
    """Whether a column that seems to count cached tokens only says yes or no."""
    cells = set(filter(None, (cell_value(row.get(name)) for row in rows))) if field_of(name) == "cached_tokens" else ()
    return bool(cells) and all(cell.isalpha() for cell in cells)


def _can_hold(field: str, name: str, rows: Sequence[Json]) -> bool:
    """Whether a column with one of this field's headers has such values. A small number as `time` is a duration."""
    cell = next((cell for row in rows if cell_value(cell := row.get(name))), None)
    if cell is None or (field == "time" and re.fullmatch(r"\d{1,4}(\.\d*)?", cell_value(cell))):
        return False
    return field == "content" or isinstance(cell, str) or not cell_text(cell).startswith(("{", "["))


def listing(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:_LISTED]) + ", ..." * (len(names) > _LISTED)
