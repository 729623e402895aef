"""Typed access to a log's JSON, so that a wrong type is an error that names the field."""

from collections.abc import Mapping
from typing import Any, TypeVar

from ctxcli.core.jsonio import dumps, loads
from ctxcli.core.transcript import Json, Role

T = TypeVar("T")

_KINDS: dict[type, str] = {
    str: "text",
    list: "a list",
    dict: "an object",
    bool: "true or false",
    int: "a number",
    float: "a number",
    type(None): "null",
}
ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "developer",
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "gpt", "chatgpt"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}


class Malformed(Exception):
    """A fault in the entry being read. Whoever catches it knows the place."""


def kind_of(value: object) -> str:
    return _KINDS.get(type(value)) or f"a Python {type(value).__name__}"


def expect(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise Malformed(f"{what} must be {_KINDS[kind]}, not {kind_of(value)}")
    return value


def optional(raw: Mapping[str, Any], key: str, kind: type[T]) -> T | None:
    value = raw.get(key)
    return value if value is None or isinstance(value, kind) else expect(value, kind, repr(key))


def required(raw: Mapping[str, Any], key: str, kind: type[T]) -> T:
    value = raw.get(key)
    if isinstance(value, kind):
        return value
    if key not in raw:
        raise Malformed(f"{key!r} is missing")
    return expect(value, kind, repr(key))


def child(raw: Mapping[str, Any], key: str) -> Json:
    """An object that may be left out."""
    return optional(raw, key, dict) or {}


def children(raw: Mapping[str, Any], key: str) -> list[Json]:
    """A list of objects that may be left out."""
    return [expect(item, dict, f"each item of {key!r}") for item in optional(raw, key, list) or ()]


def identifier(raw: Mapping[str, Any], *keys: str) -> str | None:
    """The first of these ids that is there. Databases often number them."""
    for key in keys:
        value = raw.get(key)
        if type(value) in (str, int) and value != "":
            return str(value)
    return None


def decoded(value: Any) -> Any:
    """The object or list that this is JSON text of, or else the value itself."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return loads(value)
        except ValueError:
            pass
    return value


def first(holder: Any, *keys: str) -> Any:
    """The first of these fields that is filled in, if this is an object at all."""
    found = (holder.get(key) for key in keys) if isinstance(holder, dict) else ()
    return next((value for value in found if value not in (None, "", [], {})), None)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def role_of(raw: Mapping[str, Any], key: str = "role") -> Role:
    spelling = required(raw, key, str)
    role = ROLES.get(spelling) or ROLES.get(spelling.strip().lower())
    if role is None:
        raise Malformed(f"the role {spelling[:40]!r} is not one of system, developer, user, assistant and tool")
    return role


def json_text(value: object) -> str:
    try:
        return dumps(value).decode()
    except (TypeError, ValueError) as error:
        raise Malformed(f"it cannot be written as JSON: {error}") from None


def arguments_text(value: object) -> str:
    """A call's arguments, which logs hold as JSON text or as the object itself."""
    return value if isinstance(value, str) else json_text({} if value is None else value)


def append_text(whole: Json, delta: Json, *keys: str) -> None:
    """Adds a streamed event's pieces of text to what has come so far."""
    for key in keys:
        if piece := optional(delta, key, str):
            whole[key] = (optional(whole, key, str) or "") + piece


def latest_fields(events: list[Json]) -> Json:
    """The last value that a stream gave each field."""
    return {key: value for event in events for key, value in event.items() if value is not None}


def field_names(names: str) -> frozenset[str]:
    return frozenset(names.split())


def without(raw: Mapping[str, Any], *keys: str) -> Json:
    return {key: value for key, value in raw.items() if key not in keys}
