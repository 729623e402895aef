"""The only code that knows a provider's or an application's JSON."""

from ctxcli.formats.records import read_value
from ctxcli.formats.writing import write

__all__ = ["read_value", "write"]
