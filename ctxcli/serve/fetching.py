"""How a model fetches what a trim removed: the requests that `ctx run` keeps, and the MCP server of `ctx mcp`."""

import json
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Annotated
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from ctxcli.core.errors import CtxError, Status
from ctxcli.core.markers import parse_reference
from ctxcli.formats.show_tool import show_tool_for
from ctxcli.serve.apis import Body
from ctxcli.serve.guards import TOKEN_HEADER
from ctxcli.version import __version__

_WAIT_SECONDS = 60


class RecentRequests:
    """Keeps up to `capacity` bytes, and always the newest request."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._requests: list[tuple[set[int], Body]] = []  # newest first

    def add(self, steps: list[int], body: Body) -> None:
        """`steps` has a hash of each of the request's steps. It replaces the requests whose steps it all has."""
        held, room = set(steps), self._capacity - len(body.data)
        kept = [(held, body)]
        for older_steps, older in self._requests:
            if not older_steps <= held and (room := room - len(older.data)) >= 0:
                kept.append((older_steps, older))
        self._requests = kept

    def newest_first(self) -> list[Body]:
        return [body for _, body in self._requests]


def serve_tool(find: Callable[[str], str | None]) -> None:
    """Answers on standard input and output until the input ends. `find` takes a reference's digits."""
    from mcp.server import MCPServer  # slow to import, and the proxy does not need it
    from mcp.types import CallToolResult, TextContent, ToolAnnotations
    from pydantic import Field

    tool, server = show_tool_for("anthropic"), MCPServer("ctx", version=__version__, log_level="WARNING")
    about_ref = tool["input_schema"]["properties"]["ref"]["description"]

    def ctx_show(ref: Annotated[str, Field(description=about_ref)]) -> CallToolResult:
        try:
            if (text := find(digits := parse_reference(ref))) is None:
                raise CtxError(f"nothing has the reference {digits}", hint="Copy it from a marker, after ref:.")
        except CtxError as error:
            return CallToolResult(content=[TextContent(text=str(error))], is_error=True)
        return CallToolResult(content=[TextContent(text=text)])

    hints = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    # Claude Code would otherwise keep it behind its tool search, and cut a long result short.
    meta = {"anthropic/alwaysLoad": True, "anthropic/maxResultSizeChars": 500_000}
    server.add_tool(ctx_show, tool["name"], description=tool["description"], annotations=hints, meta=meta)
    server.run()


def from_proxy(address: Path, digits: str) -> str | None:
    """Asks the proxy of `ctx run`, whose URL and token are in the file `address`."""
    try:
        proxy = json.loads(address.read_text())
        request = Request(f"{proxy['url']}/ctx/show?ref={digits}", headers={TOKEN_HEADER: proxy["token"]})
        with build_opener(ProxyHandler({})).open(request, timeout=_WAIT_SECONDS) as reply:
            return str(reply.read(), "utf-8")
    except (OSError, ValueError, LookupError) as error:
        if isinstance(error, HTTPError) and error.code == HTTPStatus.NOT_FOUND:
            return None
        raise CtxError(f"the proxy of ctx run does not answer: {error}", status=Status.SERVICE_FAILED) from None
