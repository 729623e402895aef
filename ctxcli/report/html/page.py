"""Writes a page from its template. Text from a log reaches it only escaped, or as data that scripts show as text."""

import gzip
from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ctxcli.core.currency import shown_currency
from ctxcli.core.files import atomic_write
from ctxcli.core.jsonio import dumps
from ctxcli.core.transcript import Json
from ctxcli.report.figures import counted, decimals, excerpt, money, number, percent, printable
from ctxcli.report.wording import COST_PARTS

_MOST_PACKED = 5_000_000  # bytes of conversations on a page; the first is there whatever its size


def packed(conversations: Iterable[Json]) -> list[str]:
    """As many as a page has room for, each as gzipped JSON in base64. The page unpacks the one that it shows."""
    made, room = [], _MOST_PACKED
    for conversation in conversations:
        made.append(b64encode(gzip.compress(dumps(conversation), 6, mtime=0)).decode())
        room -= len(made[-1])
        if room < 0:
            return made[:-1] or made
    return made


def write_page(
    path: Path, command: str, warnings: Sequence[str], charts: bool = False, subject: str = "", **values: Any
) -> None:
    """Fills in the template of this name. With `charts`, the script of the same name draws them.

    `subject` names the log in the tab's title.
    """
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {f.__name__: f for f in (counted, decimals, excerpt, money, number, percent)}
    pages.globals |= {"COST_PARTS": COST_PARTS, "currency": shown_currency()}
    own = files(__package__) / "templates"
    sources = [own / "page.js"]
    if charts:
        sources += [files("plotly") / "package_data" / "plotly.min.js", own / "charts.js", own / f"{command}.js"]
    scripts = [source.read_text("utf-8") for source in sources]
    hashes = [b64encode(sha256(script.encode()).digest()).decode() for script in scripts]
    page = pages.get_template(f"{command}.html").render(
        values, subject=excerpt(subject), warnings=warnings, scripts=scripts, hashes=hashes
    )
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="backslashreplace"))
