"""Picks the tokenizer and the framing for a model."""

import re
from functools import partial

from ctxcli.core.envelope import Envelope
from ctxcli.pricing import Model
from ctxcli.pricing.families import Family
from ctxcli.tokens.anthropic import AnthropicFraming, claude_tokenizer
from ctxcli.tokens.deepseek import DeepSeekFraming
from ctxcli.tokens.framed import FramedMeter
from ctxcli.tokens.framing import Framing
from ctxcli.tokens.gemini import GEMINI_TOKENIZER, GeminiFraming
from ctxcli.tokens.images import media_tokens
from ctxcli.tokens.meter import Meter
from ctxcli.tokens.openai import OpenAiFraming
from ctxcli.tokens.tokenizer import BuiltIn, Tokenizer, tiktoken_named

_CL100K_MODELS = re.compile(r"gpt-3|gpt-4(?:$|-)")


def meter_for(model: Model, envelope: Envelope) -> Meter:
    """A fresh meter. It keeps what it counts, so make one for each conversation."""
    family = model.family
    tokenizer, framing = _usual(family, envelope)
    exact = family.maker == "openai" and not family.name.startswith("gpt-oss")
    if model.tokenizer and model.tokenizer.lower().startswith("tiktoken:"):
        usual, tokenizer = (
            tokenizer,
            tiktoken_named(model.tokenizer.partition(":")[2].strip().lower(), model.may_download),
        )
        exact = exact and tokenizer == usual
    elif model.tokenizer:
        from ctxcli.tokens.huggingface import load
        from ctxcli.tokens.template import TemplateFraming

        tokenizer, template = load(model.tokenizer, model.may_download)
        framing = TemplateFraming(template, tokenizer, envelope) if template else framing
        exact = template is not None
    return FramedMeter(tokenizer, framing, partial(media_tokens, family), exact)


def _usual(family: Family, envelope: Envelope) -> tuple[Tokenizer, Framing]:
    if family.maker == "anthropic":
        return claude_tokenizer(family), AnthropicFraming(family, envelope)
    if family.maker == "google":
        return GEMINI_TOKENIZER, GeminiFraming(family, envelope)
    if family.maker == "deepseek":
        return BuiltIn(), DeepSeekFraming(envelope)
    if family.maker == "qwen":
        return BuiltIn("qwen3.5"), OpenAiFraming(family, envelope)
    encoding = "cl100k_base" if _CL100K_MODELS.match(family.name) else "o200k_base"
    return BuiltIn(encoding), OpenAiFraming(family, envelope)
