"""A lazy import of an undeclared package passes every other test, and fails only for whoever installs the wheel."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain

from tests.builders import SAMPLES

ROOT = SAMPLES.parent
# `compression` is standard from Python 3.14. The last four come with aiohttp, dask and mcp.
PROVIDED = {*sys.stdlib_module_names, "ctxcli", "compression", "multidict", "yarl", "distributed", "pydantic"}
IMPORT = re.compile(r"^ *(?:from (\w+)[\w.]* import |import (\w+)[\w.]*(?: as \w+)?(?:  #.*)?$)", re.M)


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [project["optional-dependencies"][name] for name in ("hf", "langchain", "redis", "dask")]
    declared = {normalised(re.match(r"[\w.-]+", line)[0]) for line in chain(project["dependencies"], *extras)}
    sources = (path.read_text("utf-8") for path in (ROOT / "ctxcli").rglob("*.py"))
    imported = {"".join(names) for source in sources for names in IMPORT.findall(source)} - PROVIDED
    packages = packages_distributions()
    assert "rich" in imported
    assert not {name for name in imported if declared.isdisjoint(map(normalised, packages.get(name, [name])))}


def normalised(name):
    return re.sub(r"[_.]", "-", name).lower()
