"""The provider's side of the proxy: its address, the connection to it, and the reading of its replies."""

import asyncio
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from ctxcli.core.errors import CtxError
from ctxcli.serve.apis import Body, Route, opening_error

LONGEST_HEADER = 64 << 10
_HOP_BY_HOP = (
    *("Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection"),
    *("TE", "Trailer", "Transfer-Encoding", "Upgrade"),
)
_NOT_ADDED = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_FAULT_IN_THE_REQUEST = (400, 413, 422)
_CONNECT_SECONDS = 30
_OPENING_WAIT_SECONDS, _LONGEST_OPENING = 1, 1 << 20  # for which a stream's events without output are held back
_EXAMPLE = "For example: --upstream https://api.openai.com"


class Unreachable(Exception):
    """The upstream gave no answer. The text leaves out the library's own, which can quote the URL and so a key."""

    def __init__(self, error: Exception) -> None:
        cause = type(error).__name__
        if isinstance(error, aiohttp.ClientConnectorDNSError):
            cause = "its name was not found"
        elif isinstance(error, aiohttp.ClientSSLError):
            cause = "its certificate or its TLS was not accepted"
        elif isinstance(error, OSError) and error.errno:
            cause = os.strerror(error.errno)
        super().__init__(f"no answer from the upstream: {cause}")


def upstream_url(given: str | None) -> URL:
    """Checks the value of `--upstream`. The messages do not repeat it, since it may hold a key."""
    if not given:
        raise CtxError("--upstream is needed, to say where requests go", hint=_EXAMPLE)
    try:
        url = URL(given.strip())
        is_valid = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        is_valid = False
    if not is_valid:
        raise CtxError("--upstream is not an http or https URL", hint=_EXAMPLE)
    if url.user or url.password or url.query_string or url.fragment:
        raise CtxError("--upstream cannot hold a password or a query", hint="Each client sends its own key and query.")
    return url


class Upstream:
    """Made and used on one event loop. `via` is an HTTP proxy to connect through, and `tls` says whom to trust."""

    def __init__(self, url: URL, via: URL | None = None, tls: ssl.SSLContext | None = None) -> None:
        self.url = url
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls or True),
            proxy=via,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),  # after that, the caller's patience decides
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_NOT_ADDED,
            auto_decompress=False,
            max_field_size=LONGEST_HEADER,
        )

    def path_of(self, asked: str) -> str:
        return self.url.raw_path.rstrip("/") + asked

    async def send(self, method: str, target: URL, headers: Mapping[str, str], body: bytes) -> aiohttp.ClientResponse:
        """Only the path and the query of `target` are used, so that a client cannot name another host."""
        url = URL.build(
            scheme=self.url.scheme,
            authority=self.url.raw_authority,
            path=self.path_of(target.raw_path),
            query_string=target.raw_query_string,
            encoded=True,
        )
        try:
            return await self._session.request(method, url, headers=headers, data=body or None, allow_redirects=False)
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(error) from None

    async def close(self) -> None:
        await self._session.close()


async def start_and_error(reply: aiohttp.ClientResponse, route: Route) -> tuple[bytes, str]:
    """Reads as much as shows whether the request was refused. Returns those bytes, and the error in them, if any."""
    start, encoding = b"", reply.headers.get("Content-Encoding", "")
    if reply.status in _FAULT_IN_THE_REQUEST:
        try:
            start = await reply.read()
        except aiohttp.ClientError as failure:
            raise Unreachable(failure) from None
        text = Body(start, encoding).text()
        # Some providers say it only through the status.
        return start, f"prompt too long. {text}" if reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE else text
    if route.format == "openai-responses" and reply.content_type == "text/event-stream":  # it fails with status 200
        with suppress(TimeoutError):
            async with asyncio.timeout(_OPENING_WAIT_SECONDS):
                while len(start) < _LONGEST_OPENING and (chunk := await next_chunk(reply)):
                    start += chunk
                    if (error := opening_error(Body(start, encoding).text())) is not None:
                        return start, error
    return start, ""


async def next_chunk(reply: aiohttp.ClientResponse) -> bytes | None:
    """Empty at the end, and None if the upstream broke off."""
    try:
        return await reply.content.readany()
    except (aiohttp.ClientError, OSError):
        return None


def end_to_end(headers: Mapping[str, str], *unwanted: str) -> CIMultiDict[str]:
    """The headers that a proxy passes on."""
    kept = CIMultiDict(headers)
    for name in (*_HOP_BY_HOP, *unwanted, *headers.get("Connection", "").split(",")):
        kept.popall(name.strip(), None)
    return kept
