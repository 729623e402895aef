"""`ctx mcp`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ctxcli.cli.command import command, flag
from ctxcli.cli.show import original_in
from ctxcli.core.errors import CtxError
from ctxcli.settings import InputSettings


@command
def mcp(
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="[PATH]...", help="Logs or folders. Default: those of --app all.")
    ] = None,
    *,
    proxy: Annotated[
        Path | None, flag("--proxy", "Set by ctx run, to ask its proxy.", metavar="FILE", hidden=True)
    ] = None,
    inputs: InputSettings,
) -> None:
    """Serve the tool ctx_show over MCP, on standard input and output.

    With it, a model fetches the original of a result that was masked, cut or dropped, as ctx show prints it. The logs
    are read again at each call. ctx run sets this up by itself.

    \b
    Examples:
      claude mcp add ctx -- ctx mcp --app claude-code
      codex mcp add ctx -- ctx mcp /var/log/ctx-serve
    """
    for path in paths or ():
        if path == "-":
            raise CtxError(
                "standard input carries the protocol, so it cannot be a log", hint="Name a file or a folder."
            )
        if not Path(path).exists():
            raise CtxError("there is no such file or folder", path)
    from ctxcli.serve.fetching import from_proxy, serve_tool

    if paths or inputs.app:
        serve_tool(partial(original_in, paths, inputs))
    else:
        serve_tool(partial(from_proxy, proxy) if proxy else partial(original_in, None, replace(inputs, app=["all"])))
