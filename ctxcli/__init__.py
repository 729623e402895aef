"""Count, trim and replay LLM conversation logs. Only what `__all__` names is public."""

from ctxcli.api import count, replay, show, show_tool, trim
from ctxcli.core.errors import CtxError
from ctxcli.trimmer import Trimmer
from ctxcli.version import __version__

__all__ = ["CtxError", "Trimmer", "__version__", "count", "replay", "show", "show_tool", "trim"]
