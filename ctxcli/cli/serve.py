"""`ctx serve`."""

from dataclasses import replace
from typing import Annotated

from ctxcli.cli.command import command, setting_flag
from ctxcli.cli.output import tell, warn
from ctxcli.core.config import Config
from ctxcli.core.declaration import group, setting
from ctxcli.settings.groups import (
    LlmSettings,
    MemorySettings,
    ModelSettings,
    OutputSettings,
    ServeSettings,
    ShapingSettings,
    StrategySettings,
)


@group(StrategySettings.heading)
class StableByDefault(StrategySettings):
    stable: bool = setting(True, "")


@command
def serve(
    *,
    proxy: ServeSettings,
    chosen: StableByDefault,
    clamp_output: Annotated[bool, setting_flag("clamp_output")] = False,
    shaping: ShapingSettings,
    llm: LlmSettings,
    memory: MemorySettings,
    models: ModelSettings,
    config: Config,
) -> None:
    """Run a proxy that trims each request on its way to the provider.

    A request that cannot be trimmed is sent as it came, or refused with --strict. With --memory, each request names
    its own user, and --user is for those that name none.

    \b
    Examples:
      ctx serve --upstream https://api.openai.com --max-tokens 8000 --log logs/
      ctx serve --upstream https://api.anthropic.com --max-tokens 60000 --shadow
    """
    from ctxcli.serve.server import run
    from ctxcli.settings.setup import TrimSetup

    if not memory.memory:
        memory.require_both()
    elif proxy.shadow:
        warn("--shadow changes nothing, so --memory is not used")
        memory = replace(memory, memory=None, user=None)
    setup = TrimSetup.of(chosen, OutputSettings(clamp_output=clamp_output), shaping, llm, memory, models, config, warn)
    run(proxy, setup, llm.strict, tell)
