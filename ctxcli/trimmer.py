"""`ctxcli.Trimmer`: trims live conversations, working at each turn only on what is new.

Imports wait until one is made, which keeps the command line quick to start.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctxcli.core.errors import CtxError, errors_name_keywords, log_warning, with_keywords

if TYPE_CHECKING:
    from ctxcli.engine.request import TrimResult
    from ctxcli.memory import Store


class Trimmer:
    """Takes every setting of `ctx trim` as a keyword. One serves many conversations and threads.

    It recognises a conversation by its content, and remembers its work on the most recent ones, in about `cache_mb`
    megabytes. Losing that changes the time taken, but not the messages that are kept.
    """

    @errors_name_keywords()
    def __init__(
        self, *, cache_mb: float = 256, config: str | Path | None = None, format: str | None = None, **settings: Any
    ) -> None:
        from ctxcli.formats.registry import format_named
        from ctxcli.live import LiveConversations
        from ctxcli.trim_setup import trim_setup

        if isinstance(cache_mb, bool) or not isinstance(cache_mb, int | float) or not 0 <= cache_mb < float("inf"):
            raise CtxError(f"cache_mb must be a number of 0 or more, not {cache_mb!r}")
        self._setup = trim_setup(config, **settings)
        self._format = None if format is None else format_named(str(format))
        self._conversations = LiveConversations(int(cache_mb * 1e6))

    def trim(self, messages: Any, **settings: Any) -> Any:
        """The request to send, given the whole history: a list for a list, a request body for a request body.

        `system` and `tools` are what the caller sends beside the messages: they are counted, and not returned. `model`,
        `max_tokens`, `user`, `pin`, `docs`, `query` and `instruction` can be set for this call. Warnings go to the
        `ctxcli` logger. Raises `CtxError` with status 1 if what must stay does not fit.
        """
        result = self.explain(messages, **settings)
        for warning in result.warnings:
            log_warning(warning)
        return result.request

    async def atrim(self, messages: Any, **settings: Any) -> Any:
        """`trim`, in a worker thread, so that the event loop stays free."""
        import asyncio

        return await asyncio.to_thread(self.trim, messages, **settings)

    @errors_name_keywords()
    def explain(self, messages: Any, **settings: Any) -> "TrimResult":
        """What `trim` returns, as `.request`, with `.tokens_before`, `.tokens`, `.budget`, `.changed`, `.changes` and
        `.warnings`. It logs nothing."""
        result = self._conversations.trim(messages, self._setup.for_call(**settings), self._format)
        return replace(result, warnings=tuple(map(with_keywords, result.warnings))) if result.warnings else result

    @errors_name_keywords()
    def show_memory(self, user: str | int) -> dict[str, Any]:
        """All that is stored about the user, as `ctx memory show --json` prints it."""
        from ctxcli.memory import show

        return show(self._store(), str(user))

    @errors_name_keywords()
    def forget(self, user: str | int) -> dict[str, int | None]:
        """Erase the user from the memory store and from this object's cache. Returns how much of each kind went."""
        from ctxcli.memory import forget

        self._conversations.forget(str(user))
        return forget(self._store(), str(user))

    def _store(self) -> "Store":
        if self._setup.store is None:
            raise CtxError("this Trimmer has no memory store", hint='Make it with memory="FILE" or a redis:// URL.')
        return self._setup.store
