"""Rows of LiteLLM's table of spend logs. Each is one request, with its text only if the proxy was told to store it."""

from collections.abc import Iterable
from typing import Any

from ctxcli.core.transcript import Json
from ctxcli.formats.columns import cell_value, plain
from ctxcli.formats.fields import decoded, first
from ctxcli.formats.tables import in_utc, token_count

_REPLIES = ("choices", "output", "content")


def is_spend_log(header: Iterable[str]) -> bool:
    return {"spend", "prompttokens", "starttime"} <= set(map(plain, header))


def request_record(row: Json) -> tuple[str, Json]:
    """The id of the row's conversation, and the row as a per-request record. Raises `Malformed`."""
    cells = {plain(name): decoded(cell) for name, cell in row.items()}
    text = {name: cell_value(cell) for name, cell in cells.items() if not isinstance(cell, dict | list)}
    metadata = _object(cells.get("metadata"))
    request = _object(cells.get("proxyserverrequest")) or _object(decoded(metadata.get("proxy_server_request")))
    if not first(request, "messages", "input") or "embedding" in text.get("calltype", ""):
        request = {"messages": cells["messages"]} if isinstance(cells.get("messages"), list) else {}
    usage = _object(metadata.get("usage_object")) or _object(metadata.get("additional_usage_values"))
    usage |= {
        "prompt_tokens": token_count(cells, "prompttokens"),
        "completion_tokens": token_count(cells, "completiontokens"),
    }
    response = _object(cells.get("response"))
    response = response if first(response, *_REPLIES) else {}
    response |= {"id": text.get("requestid"), "model": text.get("model") or None, "usage": usage}
    session = text.get("sessionid") or text.get("requestid", "")
    return session, {
        "request": (request or {"messages": [{"role": "user", "content": ""}]}) | {"model": response["model"]},
        "response": response if usage["prompt_tokens"] else None,  # a request that failed has no tokens
        # LiteLLM makes up a session for each request that names none, so requests with text are joined by their text.
        "conversation_id": None if request else session,
        "user_id": text.get("enduser") or text.get("user"),
        "project": text.get("teamid"),
        "timestamp": in_utc(text["starttime"]),
        "spend": text.get("spend"),
        "cache_hit": text.get("cachehit"),
        "request_id": text.get("requestid"),
    }


def _object(cell: Any) -> Json:
    return dict(cell) if isinstance(cell, dict) else {}
