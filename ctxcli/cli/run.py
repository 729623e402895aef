"""`ctx run`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ctxcli.cli.command import command, setting_flag
from ctxcli.cli.output import tell
from ctxcli.cli.serve import StableByDefault, proxy_setup
from ctxcli.core.config import Config
from ctxcli.core.declaration import group, setting
from ctxcli.settings import LlmSettings, MemorySettings, ModelSettings, ServeSettings, ShapingSettings

_LARGEST_BODY_MB = 2000  # the provider, and not ctx, should be the one to refuse an agent's request


@group(StableByDefault.heading)
class AutoByDefault(StableByDefault):
    max_tokens: int | Literal["auto"] | None = setting(
        "auto", "The budget, or auto to cut whenever that pays.", "N", least=1
    )


@command
def run(
    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND [ARG]...", help="An agent, or any other program.")],
    *,
    upstream: Annotated[
        str | None, setting_flag("upstream", "Where requests go. Default: where the command would send them.")
    ] = None,
    log: Annotated[Path | None, setting_flag("log")] = None,
    shadow: Annotated[bool, setting_flag("shadow")] = False,
    chosen: AutoByDefault,
    clamp_output: Annotated[bool, setting_flag("clamp_output")] = False,
    shaping: ShapingSettings,
    llm: LlmSettings,
    memory: MemorySettings,
    models: ModelSettings,
    config: Config,
) -> None:
    """Run a coding agent with its requests trimmed, and say what that saved.

    It knows Claude Code, Codex, Gemini CLI and opencode, and any program that reads OPENAI_BASE_URL,
    ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL. The exit status is the command's.

    \b
    Examples:
      ctx run -- claude
      ctx run --max-tokens 60000 -- codex exec "Fix the failing test"
      ctx run --shadow -- python agent.py
    """
    from ctxcli.serve.launch import run_behind_proxy

    memory.require_both()
    setup = proxy_setup(shadow, chosen, clamp_output, shaping, llm, memory, models, config)
    settings = ServeSettings(upstream=upstream, log=log, shadow=shadow, max_body_mb=_LARGEST_BODY_MB)
    raise typer.Exit(run_behind_proxy(words, settings, setup, llm.strict, tell))
