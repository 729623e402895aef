"""How a setting is declared. Its flag, its `CTX_*` variable, its key in `ctx.toml` and its keyword follow from that."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar, dataclass_transform, get_origin

from ctxcli.core.checked import alternatives, checked
from ctxcli.core.config import Config
from ctxcli.core.errors import CtxError, unknown_name

T = TypeVar("T")
InFile = Literal["any", "named", "never"]

_TRUTH = dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True)
_TRUTH |= dict.fromkeys(("0", "false", "f", "no", "n", "off"), False)


class Setting(NamedTuple):
    help: str
    metavar: str | None
    short: str | None
    least: float | None
    most: float | None
    file: InFile
    flag: bool
    negatable: bool
    type: Any = None


def setting(
    default: T,
    help: str,
    metavar: str | None = None,
    *,
    short: str | None = None,
    least: float | None = None,
    most: float | None = None,
    file: InFile = "any",
    flag: bool = True,
    negatable: bool = False,
) -> T:
    """A field of a `Group`. The flag takes the first type of the field's annotation; Python takes any of them.

    `file` says which `ctx.toml` may hold it: any, only one named with `--config` (for endpoints, stores and code), or
    none. `flag=False` keeps it off the command line. `negatable` adds `--no-NAME`.
    """
    declared = Setting(help, metavar, short, least, most, file, flag, negatable)
    return field(default=default, metadata={"setting": declared})


@dataclass_transform(frozen_default=True)
def group(heading: str) -> Callable[[type[T]], type[T]]:
    """Makes a `Group` a frozen dataclass, less the generated methods that would slow every start."""

    def declare(cls: Any) -> Any:
        cls.heading, cls.__doc__ = heading, cls.__doc__ or heading
        return dataclass(frozen=True, eq=False, repr=False)(cls)

    return declare


@group("Options")
class Group:
    """Settings that stand under one heading in the help. Every instance holds checked values."""

    heading: ClassVar[str]

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            if (value := getattr(self, name)) is not getattr(type(self), name):
                object.__setattr__(self, name, checked(name, value, declared.type, declared.least, declared.most))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    @classmethod
    @cache
    def declared(cls) -> dict[str, Setting]:
        return {one.name: one.metadata["setting"]._replace(type=one.type) for one in fields(cls)}

    @classmethod
    def of(cls, keywords: Mapping[str, Any], config: Config) -> Self:
        """This group's share of Python keywords, over the values in `ctx.toml`. A keyword of `None` is not given."""
        return cls(**{name: cls.value(name, keywords.get(name), config) for name in cls.declared()})

    @classmethod
    def value(cls, name: str, keyword: Any, config: Config) -> Any:
        """One setting's checked value: the keyword, else the file's, else the default."""
        kinds = [get_origin(kind) for kind in alternatives(cls.declared()[name].type)]
        # In the file, a list for a setting such as `strategy` means values to compare, whatever it means in Python.
        takes_list = list in (kinds[:1] if keyword is None else kinds)
        found = cls.values(name, keyword, config, each=not takes_list)
        if len(found) > 1:
            raise CtxError(f"{name} takes one value here", config.path if keyword is None else "")
        return found[0] if found else getattr(cls, name)

    @classmethod
    def values(cls, name: str, keyword: Any, config: Config, each: bool = True) -> list[Any]:
        """For a setting whose values are to be compared: each item of a list, and none if it is not given."""
        declared = cls.declared()[name]
        given, place = (config.flags.get(name), config.path) if keyword is None else (keyword, "")
        items = [] if given is None else given if each and isinstance(given, list | tuple) else [given]
        if keyword is None:
            items = [_unquoted(item, alternatives(declared.type)[0]) for item in items]
        return [checked(name, item, declared.type, declared.least, declared.most, place) for item in items]


def refuse_unknown(keywords: Mapping[str, Any], *groups: type[Group]) -> None:
    known = [name for one in groups for name in one.declared()]
    for name in keywords:
        if name not in known:
            raise unknown_name("option", name, known)


def _unquoted(value: Any, kind: Any) -> Any:
    """As on the command line, it does not matter whether the file has a value in quotes."""
    if kind is bool:
        return _TRUTH.get(str(value).lower(), value)
    if kind in (int, float, str) and isinstance(value, int | float if kind is str else str):
        with suppress(ValueError):
            return kind(value)
    return value
