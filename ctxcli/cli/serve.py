"""`ctx serve`."""

import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from ctxcli.cli.command import command, setting_flag
from ctxcli.cli.output import tell, warn
from ctxcli.core.config import Config
from ctxcli.core.declaration import group, setting
from ctxcli.settings import (
    LlmSettings,
    MemorySettings,
    ModelSettings,
    OutputSettings,
    ServeSettings,
    ShapingSettings,
    StrategySettings,
)

if TYPE_CHECKING:
    from ctxcli.trim_setup import TrimSetup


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

    # OPENAI_BASE_URL may be exported for the proxy's clients, but a summary must not pass through the proxy.
    own = re.fullmatch(rf"http://(?:127\.0\.0\.1|localhost):{proxy.port}(/.*)?", os.environ.get("OPENAI_BASE_URL", ""))
    if own and proxy.upstream and not llm.base_url:
        llm = replace(llm, base_url=proxy.upstream.strip().rstrip("/") + (own[1] or ""))
    setup = proxy_setup(proxy.shadow, chosen, clamp_output, shaping, llm, memory, models, config)
    run(proxy, setup, llm.strict, tell)


def proxy_setup(
    shadow: bool,
    chosen: StrategySettings,
    clamp_output: bool,
    shaping: ShapingSettings,
    llm: LlmSettings,
    memory: MemorySettings,
    models: ModelSettings,
    config: Config,
) -> "TrimSetup":
    """What the proxy trims with, for `ctx serve` and `ctx run`."""
    from ctxcli.trim_setup import TrimSetup

    if not memory.memory:
        memory.require_both()
    elif shadow:
        warn("--shadow changes nothing, so --memory is not used")
        memory = replace(memory, memory=None, user=None)
    setup = TrimSetup.of(chosen, OutputSettings(clamp_output=clamp_output), shaping, llm, memory, models, config, warn)
    return replace(setup, catalog=setup.catalog.among([chosen.model] if chosen.model else None))
