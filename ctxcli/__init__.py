"""Count, trim and replay LLM conversation logs. Only what `__all__` names is public."""

from ctxcli.api import count, replay, trim
from ctxcli.errors import CtxError
from ctxcli.version import __version__

__all__ = ["CtxError", "__version__", "count", "replay", "trim"]
