"""Model limits, prices and the prompt cache."""

from ctxcli.pricing.cache import PromptCache, cache_enabled, cache_for, cache_warning
from ctxcli.pricing.catalog import Catalog
from ctxcli.pricing.model import Model

__all__ = ["Catalog", "Model", "PromptCache", "cache_enabled", "cache_for", "cache_warning"]
