"""Reads the retrieved passages that `--docs` names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ctxcli.core.errors import CtxError
from ctxcli.core.files import read_text
from ctxcli.core.jsonio import loads
from ctxcli.engine.settings import Passage


def read_passages(docs: Path | Sequence[Mapping[str, Any]]) -> list[Passage]:
    """From a JSON or JSONL file, or from dicts."""
    if not isinstance(docs, Path):
        return [_passage(entry, f"passage {number}") for number, entry in enumerate(docs, 1)]
    text = read_text(docs)
    lines = [text] if text.lstrip().startswith("[") else text.split("\n")
    passages = []
    for number, line in enumerate(lines, 1):
        try:
            value = loads(line) if line.strip() else []
        except ValueError as error:
            raise CtxError(f"it is not valid JSON: {getattr(error, 'msg', error)}", f"{docs}:{number}") from error
        passages += [_passage(entry, f"{docs}:{number}") for entry in (value if isinstance(value, list) else [value])]
    return passages


def _passage(entry: object, place: str) -> Passage:
    given = {str(key).lower(): value for key, value in entry.items()} if isinstance(entry, Mapping) else {}
    text, score, source, topic = (given.get(key) for key in ("text", "score", "source", "topic"))
    if not isinstance(text, str):
        raise CtxError('a passage needs a "text"', place, 'Write {"text": "...", "score": 0.8, "source": "faq.md"}.')
    try:
        number = None if score in (None, "") else float(score)
    except (TypeError, ValueError, OverflowError) as error:
        raise CtxError(f"the score {score!r} is not a number", place) from error
    return Passage(text, number, None if source is None else str(source), None if topic is None else str(topic))
