"""Model families, with their input limits and cache rules. These come from the providers' documents."""

import re
from functools import lru_cache
from typing import NamedTuple

CHECKED = "2026-12-25"

_MINUTE, _HOUR = 60, 3600
_CLAUDE = re.compile(r"claude-(?:[a-z]{1,10}-)?(\d)(?:-(\d)(?!\d))?")
_NUMBERED = re.compile(r"(?:gpt|gemini|chatgpt)-(\d)(?:[.-](\d)(?![\da-z]))?")
_MAKERS = {
    "openai": re.compile(r"gpt-|chatgpt-|codex-|o\d(?:$|-)"),
    "anthropic": re.compile("claude"),
    "google": re.compile("gemini|gemma"),
    "deepseek": re.compile("deepseek"),
    "qwen": re.compile("qwen|qwq"),
}
# A local server's prefix, a file of weights, or one of Ollama's tags, such as `:7b`, `:latest` or `:q4_K_M`.
_LOCAL = re.compile(
    r"(?:^|/)(?:ollama(?:_chat)?|lm[_-]?studio|(?:hosted_)?vllm|sglang|llama[._-]?cpp|llamafile|local(?:ai|host)?|mlx-community"
    r"|xinference|oobabooga|docker_model_runner)[/:]|^[/.~]|[.-]gguf|:(?:latest$|e?\d[\d.x]*[bm]\b|i?q\d)"
)
_O_SERIES = 4.9  # the reasoning models came between gpt-4.1 and gpt-5


class Family(NamedTuple):
    """A model's maker and generation, which decide how it is counted and cached."""

    maker: str = ""
    version: float = 0
    name: str = ""  # without a router's prefix or a cloud's suffix

    @property
    def is_o_series(self) -> bool:
        return self.maker == "openai" and self.version == _O_SERIES


class CacheRule(NamedTuple):
    minimum: int = 1024
    step: int = 1  # a hit is rounded down to a multiple of this
    lifetime: float = 5 * _MINUTE  # since last use
    automatic: bool = False
    breakpoints: bool = False  # only a prefix that ends at a breakpoint is stored, and storing it is billed
    long_lifetime: float | None = None  # what a request can ask for instead
    look_back: int | None = None  # the content parts that a breakpoint checks for an entry, its own included
    known: bool = True  # False where all of this is assumed


def bare_name(name: str) -> str:
    """`claude-sonnet-4-5` from `openrouter/anthropic/Claude-Sonnet-4.5:beta`, and the like."""
    name = name.strip().lower().rpartition("/")[2].removeprefix("ft:")
    name = re.split(r"[:@\[]", name, maxsplit=1)[0]
    if "claude" in name:
        return re.sub(r"-v\d$", "", name[name.index("claude") :]).replace(".", "-")
    return name.replace("gpt-35", "gpt-3.5")


def is_local(name: str) -> bool:
    """Whether the name shows a model on the user's own server."""
    return bool(_LOCAL.search(name.lower()))


def family_of(name: str) -> Family:
    bare = bare_name(name)
    maker = next((maker for maker, pattern in _MAKERS.items() if pattern.match(bare)), "")
    if numbered := _CLAUDE.match(bare) or _NUMBERED.match(bare):
        return Family(maker, float(f"{numbered[1]}.{numbered[2] or 0}"), bare)
    if maker == "openai":
        return Family(maker, 5 if bare.startswith("gpt-") else _O_SERIES, bare)
    # An alias such as `gemini-flash-latest` means a recent model.
    return Family(maker, {"anthropic": 4.6, "google": 3}.get(maker, 0), bare)


def limits(family: Family, listed: int | None) -> tuple[int | None, int | None]:
    """The window, and the limit on input alone where there is a lower one."""
    maker, version, name = family
    large = listed is not None and listed >= 1_000_000
    if maker == "openai" and 5 <= version < 5.5 and "-chat" in name:  # listed as the reasoning model of their name
        return 128_000, None
    if maker == "openai" and version >= 5 and (large or (listed is None and version >= 6)):
        return 1_050_000, 922_000
    if maker == "openai" and version >= 5 and listed in (None, 400_000):
        return 400_000, 272_000
    if maker == "openai" and version == 4.1:
        return 1_047_576, None
    if maker == "google" and version >= 2 and (large or listed is None) and not re.search("image|live|tts", name):
        return 1_048_576, None
    if name in ("deepseek-chat", "deepseek-reasoner"):  # aliases of the newest model, listed with an old window
        return 1_000_000, None
    return listed, None


@lru_cache(maxsize=256)
def cache_rule(family: Family, marked: bool = False, in_memory: bool = False) -> CacheRule:
    """The rule for a request with or without cache marks, and one that does or does not ask for in-memory retention."""
    maker, version, name = family
    if maker == "openai" and version >= 5.6:
        return CacheRule(lifetime=30 * _MINUTE, automatic=True, breakpoints=True, long_lifetime=12 * _HOUR)
    if maker == "openai":
        # A day is the default on the models that offer it, and the only choice on gpt-5.5.
        day_long = version == 5.5 or (not in_memory and (version == 4.1 or version >= 5))
        return CacheRule(step=128, lifetime=24 * _HOUR if day_long else 10 * _MINUTE, automatic=True)
    if maker == "anthropic":
        return CacheRule(_claude_cache_minimum(version, name), breakpoints=True, long_lifetime=_HOUR, look_back=20)
    if maker == "google":
        minimum = 4096 if version > 3 else 2048 if "pro" in name else 1024
        return CacheRule(minimum, automatic=version >= 2.5)
    if maker == "deepseek":
        return CacheRule(256, step=128, lifetime=12 * _HOUR, automatic=True)
    if maker == "qwen":  # a mark switches the automatic cache off
        return CacheRule(breakpoints=True, look_back=20) if marked else CacheRule(automatic=True)
    return CacheRule(automatic=True, known=False)


def _claude_cache_minimum(version: float, name: str) -> int:
    if version >= 5:
        return 1024 if "sonnet" in name and version < 5.5 else 512
    if "haiku" in name:
        return 4096 if version >= 4.5 else 2048
    return {4.5: 4096, 4.6: 4096, 4.7: 2048}.get(version, 1024) if "opus" in name else 1024
