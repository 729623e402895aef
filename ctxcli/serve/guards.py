"""Who may call the proxy: those who have its token, and no other site's pages."""

from collections.abc import Mapping
from hmac import compare_digest
from ipaddress import ip_address

from ctxcli.core.errors import CtxError

TOKEN_HEADER = "x-ctx-token"
_PRIVATE_DOMAINS = (".localhost", ".internal")  # nobody can register a name in these


def check_token(token: str | None, host: str, has_memory: bool) -> None:
    """Raises `CtxError` if the token could not be sent in a header, or is needed and missing."""
    if token is not None and not (token and token == token.strip() and token.isascii() and token.isprintable()):
        raise CtxError("--token must be printable ASCII, with no space at either end, and not empty")
    if token is None and has_memory and not is_loopback(host):
        cause = "--memory needs --token on a --host other than loopback, or any caller could read any user's memory"
        raise CtxError(cause, hint=f"Set CTX_TOKEN to a secret, and have callers send it as {TOKEN_HEADER}.")


def has_token(headers: Mapping[str, str], token: str) -> bool:
    return compare_digest(headers.get(TOKEN_HEADER, "").encode(errors="replace"), token.encode())


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def web_page_refusal(headers: Mapping[str, str], on_loopback: bool) -> str | None:
    """Why the request is taken for another site's, if it is. Browsers set these headers, and pages cannot."""
    host, origin = headers.get("Host", "localhost"), headers.get("Origin")
    is_own = origin is None or (origin.partition("://")[2] == host and not _is_public_name(host))
    if not is_own or headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        return "requests from web pages of another origin are refused"
    if on_loopback and _is_public_name(host):  # a site can point its own name at 127.0.0.1
        return "this proxy listens on loopback, so it refuses a public name in the Host header"
    return None


def _is_public_name(host: str) -> bool:
    name = host.partition(":")[0].lower()
    return "." in name and not name.endswith(_PRIVATE_DOMAINS) and not name.replace(".", "").isdigit()
