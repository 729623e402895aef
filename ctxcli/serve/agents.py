"""How each coding agent, and any program that uses a provider's SDK, is pointed at the proxy for one run.

Each function finds the address that the program would have called, and overrides it through variables, flags and files
in the run's own folder. The user's files are only read.
"""

import json
import re
import subprocess
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctxcli.core.transcript import Json

OPENAI, ANTHROPIC = "https://api.openai.com", "https://api.anthropic.com"
GOOGLE = "https://generativelanguage.googleapis.com"
# For each SDK: the variables that can hold its base URL, its default, and the version that the base URL ends in.
_SDKS = (
    (("OPENAI_BASE_URL", "OPENAI_API_BASE"), OPENAI, "/v1"),
    (("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"), ANTHROPIC, ""),
    (("GOOGLE_GEMINI_BASE_URL",), GOOGLE, ""),
)
_CLAUDE_POLICIES = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
_CLAUDE_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS")
_OPENCODE_PROVIDERS = {"anthropic": (ANTHROPIC, "/v1"), "openai": (OPENAI, "/v1"), "google": (GOOGLE, "/v1beta")}
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_ASKING_SECONDS = 60
_NAME_IT = "name the address with --upstream"


class CannotProxy(Exception):
    """The program's set-up cannot go through the proxy. The text says why."""


@dataclass
class Launch:
    """A command and its environment, which the functions of this module change."""

    command: list[str]
    env: dict[str, str]
    upstream: str | None  # from --upstream
    listen: Callable[[str, dict[str, str]], str]  # from a base URL and an environment, the proxy's URL for it
    fetcher: list[str]  # the command that serves `ctx_show`; empty if the run has none
    folder: Path  # private, and deleted after the run
    warnings: list[str] = field(default_factory=list)

    def proxied(self, configured: str | None, default: str, version: str, env: dict[str, str] | None = None) -> str:
        """The base URL to give the program in place of `configured`. `version` ends the program's own base URLs."""
        url = configured or default + version
        if self.upstream:
            url = self.upstream.strip().rstrip("/")
            if not version:
                url = url.removesuffix("/v1")
            elif not re.search(r"\w/v\d", url):
                url += version
        return self.listen(url, env or self.env)

    def write(self, name: str, content: Json) -> str:
        (path := self.folder / name).write_text(json.dumps(content), "utf-8")
        return str(path)

    def home(self, variable: str, default: str) -> Path:
        return Path(self.env.get(variable) or Path.home() / default)

    def options(self, *names: str) -> list[tuple[range, str]]:
        """The positions in the command and the value of each use of an option, written in any of the usual ways."""
        words = self.command[: self.command.index("--")] if "--" in self.command else self.command
        found = []
        for index, word in enumerate(words[1:], 1):
            name, has_value, value = word.partition("=")
            if word in names:
                found.append((range(index, index + 2), "".join(words[index + 1 : index + 2])))
            elif has_value and name in names:
                found.append((range(index, index + 1), value))
            elif word[:2] in names and not word[2:3].isspace():
                found.append((range(index, index + 1), word[2:]))
        return found

    def is_in_dotenv(self, *variables: str, others: tuple[Path, ...] = ()) -> bool:
        """Whether a .env file, which programs load only for unset variables, may name an address of its own."""
        if self.upstream or any(map(self.env.get, variables)):
            return False
        pattern = re.compile(rf"^\s*(?:export\s+)?(?:{'|'.join(variables)})\s*=\s*\S", re.MULTILINE)
        return any(pattern.search(_text(path)) for path in (*_upwards(".env"), *others))


def point_at_proxy(launch: Launch) -> None:
    """Changes the command and the environment, or raises `CannotProxy`."""
    agents = {"claude": _claude_code, "codex": _codex, "gemini": _gemini_cli, "opencode": _opencode}
    agents.get(Path(launch.command[0]).stem.lower(), _any_program)(launch)
    launch.env |= _bypassing_proxies(launch.env)


def _any_program(launch: Launch) -> None:
    changed = _tool_search(launch.env)  # it may be a script that starts Claude Code
    for variables, default, version in _SDKS:
        if launch.is_in_dotenv(*variables):
            launch.warnings.append(f"a .env file sets {variables[0]}, so those calls are not trimmed; {_NAME_IT}")
            continue
        for variable in [name for name in variables if launch.env.get(name)] or variables[:1]:
            try:
                changed[variable] = launch.proxied(launch.env.get(variable), default, version)
            except CannotProxy as reason:
                launch.warnings.append(f"calls to {variable} are not trimmed, as {reason}")
    launch.env |= changed


def _claude_code(launch: Launch) -> None:
    """The `env` of Claude Code's settings beats the real environment, so the address goes into `--settings` too."""
    _refuse_flags(launch, "--bg", "--background", "--cloud", "--remote", "--remote-control")
    given = launch.options("--settings")[-1:]
    own: Json = {}
    for _, value in given:  # JSON, or the name of a file
        own = _json(value if value.lstrip().startswith("{") else Path(value).read_text("utf-8-sig"))
    sources = ["user project local", *(value for _, value in launch.options("--setting-sources"))][-1]
    user = _env_in(launch.home("CLAUDE_CONFIG_DIR", ".claude") / "settings.json") if "user" in sources else {}
    project: dict[str, str] = {}
    for source, name in (("project", "settings.json"), ("local", "settings.local.json")):
        project |= _env_in(Path(".claude", name)) if source in sources and Path.cwd() != Path.home() else {}
    policy = {
        name: value
        for folder in _CLAUDE_POLICIES
        for name, value in _env_in(Path(folder, "managed-settings.json")).items()
    }
    if "ANTHROPIC_BASE_URL" in policy:
        raise CannotProxy("Claude Code's managed settings fix its address")
    # Claude Code asks before it trusts a project's settings. The proxy cannot, so it takes no address from them.
    if any(re.fullmatch(r"(?i)ANTHROPIC_BASE_URL|\w+_PROXY", name) for name in project) and not launch.upstream:
        raise CannotProxy(f"this project's .claude settings say where requests go; {_NAME_IT}")
    env = launch.env | user | _strings(own.get("env")) | policy
    if cloud := next((c for c in _CLAUDE_CLOUDS if _is_on((project | env).get(f"CLAUDE_CODE_USE_{c}"))), None):
        raise CannotProxy(f"CLAUDE_CODE_USE_{cloud} is set, and the proxy does not trim that cloud's requests")
    if env.get("CLAUDE_CODE_CLIENT_CERT"):
        raise CannotProxy("Claude Code uses a client certificate")
    changed = _tool_search(project | env) | _bypassing_proxies(project | env)
    changed["ANTHROPIC_BASE_URL"] = launch.proxied(env.get("ANTHROPIC_BASE_URL"), ANTHROPIC, "", env)
    launch.env |= changed
    flags = [f"--settings={launch.write('claude.json', own | {'env': _strings(own.get('env')) | changed})}"]
    has_mcp_policy = any(Path(folder, "managed-mcp.json").exists() for folder in _CLAUDE_POLICIES)
    if launch.fetcher and not has_mcp_policy:
        servers = {"mcpServers": {"ctx": {"command": launch.fetcher[0], "args": launch.fetcher[1:]}}}
        flags += [f"--mcp-config={launch.write('mcp.json', servers)}", "--allowedTools=mcp__ctx__ctx_show"]
    for positions, _ in given:
        del launch.command[positions.start : positions.stop]
    launch.command[1:1] = flags


def _tool_search(env: dict[str, str]) -> dict[str, str]:
    """Claude Code turns tool search off behind any base URL. It stays as it would have been."""
    is_direct = (env.get("ANTHROPIC_BASE_URL") or ANTHROPIC).startswith(ANTHROPIC)
    return {"ENABLE_TOOL_SEARCH": "true"} if is_direct and "ENABLE_TOOL_SEARCH" not in env else {}


def _codex(launch: Launch) -> None:
    _refuse_flags(launch, "--oss", "--remote", "--cloud")
    home, overrides = launch.home("CODEX_HOME", ".codex"), launch.options("-c", "--config")
    files = [home / "config.toml", *(home / f"{name}.config.toml" for _, name in launch.options("-p", "--profile"))]
    if "--ignore-user-config" in launch.command:
        files = []
    config: Json = {}
    for path in [Path("/etc/codex/config.toml"), *files]:
        config = _merged(config, tomllib.loads(_text(path)))
    for name in [name for _, name in launch.options("-p", "--profile")] or [config.get("profile", "")]:
        config = _merged(config, config.get("profiles", {}).get(name, {}))
    for _, setting in overrides:
        config = _merged(config, _codex_override(setting))
    name = config.get("model_provider", "openai")
    if name == "openai":
        key, url = "openai_base_url", config.get("openai_base_url") or launch.env.get("OPENAI_BASE_URL")
    elif provider := config.get("model_providers", {}).get(name):
        key, url = f"model_providers.{name}.base_url", provider.get("base_url")
    else:
        raise CannotProxy(f"the address of Codex's provider {name!r} is not in its config.toml")
    if not (url or launch.upstream or _codex_has_a_key(launch, home)):
        raise CannotProxy("Codex is not signed in with an API key")
    settings = {key: json.dumps(launch.proxied(url, OPENAI, "/v1"))}
    if launch.fetcher:
        program, arguments = (json.dumps(one, ensure_ascii=False) for one in (launch.fetcher[0], launch.fetcher[1:]))
        # Otherwise Codex hides the tool behind its JavaScript one, and sends its first requests without it.
        offered = 'default_tools_approval_mode="approve", omit_tools_from=["deferred", "code_mode"]'
        settings["mcp_servers.ctx"] = f'{{command={program}, args={arguments}, env_vars=["PYTHONPATH"], {offered}}}'
        settings["mcp_optional_startup_grace_ms"] = "10000"
    at = overrides[-1][0].stop if overrides else 1  # a subcommand's own overrides can replace those before it
    launch.command[at:at] = [word for name, value in settings.items() for word in ("-c", f"{name}={value}")]


def _codex_override(setting: str) -> Json:
    """A value that is not TOML is a string."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(setting)
    key, _, value = setting.partition("=")
    return tomllib.loads(f"{key}={json.dumps(value.strip(), ensure_ascii=False)}")


def _codex_has_a_key(launch: Launch, home: Path) -> bool:
    if launch.env.get("CODEX_API_KEY"):
        return True
    if login := _json(_text(home / "auth.json")):
        return bool(login.get("auth_mode", "chatgpt" if login.get("tokens") else "apikey") == "apikey")
    return bool(launch.env.get("OPENAI_API_KEY"))


def _gemini_cli(launch: Launch) -> None:
    """It takes MCP servers only from the user's files and from files that root owns, so it gets no `ctx_show`."""
    env, home = launch.env, launch.home("GEMINI_CLI_HOME", "") / ".gemini"
    settings = _merged(_json(_text(home / "settings.json")), _json(_text(Path(".gemini/settings.json"))))
    if launch.options("-s", "--sandbox") or env.get("GEMINI_SANDBOX") or settings.get("tools", {}).get("sandbox"):
        raise CannotProxy("Gemini CLI's sandbox may not reach loopback")
    # With no method selected, a base URL makes it choose one that it then refuses.
    login, url = settings.get("security", {}).get("auth", {}).get("selectedType"), env.get("GOOGLE_GEMINI_BASE_URL")
    if login != "gemini-api-key" and not (url and login in (None, "gateway")):
        raise CannotProxy("Gemini CLI has not selected an API key as its login, which /auth does")
    dotenvs = (*_upwards(".gemini/.env"), home / ".env", home.parent / ".env")
    if launch.is_in_dotenv("GOOGLE_GEMINI_BASE_URL", others=dotenvs):
        raise CannotProxy(f"a .env file sets GOOGLE_GEMINI_BASE_URL; {_NAME_IT}")
    env["GOOGLE_GEMINI_BASE_URL"] = launch.proxied(url, GOOGLE, "")


def _opencode(launch: Launch) -> None:
    """Its settings come from many files, so it is asked for their sum."""
    asking = [launch.command[0], "debug", "config"]
    with (launch.folder / "opencode.json").open("w+", encoding="utf-8") as answer:  # to a pipe it can stop short
        subprocess.run(
            asking, stdin=subprocess.DEVNULL, stdout=answer, env=launch.env, timeout=_ASKING_SECONDS, check=True
        )
        answer.seek(0)
        providers = _json(answer.read()).get("provider", {})
    data = launch.home("XDG_DATA_HOME", ".local/share")
    subscribed = {
        name for name, login in _json(_text(data / "opencode/auth.json")).items() if login.get("type") == "oauth"
    }
    added: Json = {"provider": {}}
    for name in sorted({*providers, *_OPENCODE_PROVIDERS} - subscribed):
        default, version = _OPENCODE_PROVIDERS.get(name, ("", "/v1"))
        url = providers.get(name, {}).get("options", {}).get("baseURL") or launch.env.get(f"{name.upper()}_BASE_URL")
        if url or default:
            with suppress(CannotProxy):
                added["provider"][name] = {"options": {"baseURL": launch.proxied(url, default, version)}}
    if launch.fetcher:
        added["mcp"] = {"ctx": {"type": "local", "command": launch.fetcher}}
    own = _json(launch.env.get("OPENCODE_CONFIG_CONTENT", ""))
    launch.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(_merged(own, added))


def _bypassing_proxies(env: dict[str, str]) -> dict[str, str]:
    """The variables that keep the program from sending its calls to loopback through the user's HTTP proxy."""
    if not any(re.fullmatch("(?i)(https?|all)_proxy", name) and value for name, value in env.items()):
        return {}
    hosts = env.get("no_proxy") or env.get("NO_PROXY") or ""
    if hosts != "*" and "127.0.0.1" not in hosts.split(","):
        hosts = f"{hosts},127.0.0.1".lstrip(",")
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def _refuse_flags(launch: Launch, *flags: str) -> None:
    if found := launch.options(*flags):
        flag = launch.command[found[0][0].start].partition("=")[0]
        raise CannotProxy(f"with {flag} the model is called from elsewhere")


def _is_on(value: str | None) -> bool:
    return (value or "").strip().lower() in ("1", "true", "yes", "on")


def _upwards(name: str) -> Iterator[Path]:
    return (folder / name for folder in (Path.cwd(), *Path.cwd().parents))


def _text(path: Path) -> str:
    """Empty if there is no such file."""
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""


def _json(text: str) -> Json:
    """Settings files can have comments."""
    settings: Json = json.loads(_STRING_OR_COMMENT.sub(r"\1", text).strip() or "{}")
    return settings


def _env_in(path: Path) -> dict[str, str]:
    return _strings(_json(_text(path)).get("env"))


def _strings(env: dict[str, Any] | None) -> dict[str, str]:
    return {name: str(value) for name, value in (env or {}).items()}


def _merged(base: Json, top: Json) -> Json:
    nested = {key for key in base.keys() & top.keys() if isinstance(base[key], dict) and isinstance(top[key], dict)}
    return base | top | {key: _merged(base[key], top[key]) for key in nested}
