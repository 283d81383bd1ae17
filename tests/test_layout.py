"""The shape of the source: imports run one way, and start-up stays light."""

import ast
import subprocess
import sys
import tomllib
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.support import ROOT
from tools.support.server import ENVIRONMENT

LAYERS = [
    "protocol",
    "workers.kernels",
    "workers.devices",
    "workers.neural",
    "workers.pretrained",
    "workers",
    "engine.text",
    "engine.storage",
    "engine.config",
    "engine.alphabets",
    "engine.experts",
    "engine.core",
    "engine.sentences",
    "engine.evaluation",
    "engine.training",
    "engine.suggest",
    "engine.logwatch",
    "engine.drafting",
    "engine.server",
    "engine.cluster",
    "engine.model_stream",
    "engine.model",
    "engine.corpora",
    "engine.editors",
    "engine.demo",
    "engine.commands",
    "engine.cli",
]
"""Each may import those before it."""
LEAVES = {
    "workers.compiling",
    "workers.heap",
    "workers.stream_table",
    "workers.unigram",
    "engine.guard",
    "engine.interrupts",
    "engine.progress",
}
"""Anyone may import these, which import nothing but `protocol` and each other."""
SOURCES = sorted(
    path.relative_to(ROOT)
    for top in ("protocol", "workers", "engine")
    for path in (ROOT / top).rglob("*.py")
)


def rank(module):
    if any(f"{module}.".startswith(f"{leaf}.") for leaf in LEAVES):
        return 0.5
    inside = [layer for layer in LAYERS if f"{module}.".startswith(f"{layer}.")]
    assert inside, f"{module} is in no layer"
    return LAYERS.index(max(inside, key=len))


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def upward_imports(module, source):
    own = (name for name in imports(source) if name.startswith("foreword."))
    names = (name.removeprefix("foreword.") for name in own if name != "foreword.__version__")
    return [name for name in names if rank(name) > rank(module)]


@pytest.mark.parametrize("path", [p for p in SOURCES if p.name != "__init__.py"], ids=str)
def test_imports_run_one_way(path):
    module = ".".join(path.with_suffix("").parts)
    assert not upward_imports(module, (ROOT / path).read_text())


def test_an_upward_import_is_seen_even_in_a_function():
    source = "def f():\n    from foreword.engine.core import mixer"
    assert upward_imports("engine.text.reader", source) == ["engine.core.mixer"]


def import_order(sources):
    """The modules, each after those it imports, in a function or for a type's sake included."""
    graph = {
        module: {
            other
            for name in imports(source)
            for other in (name, name.rpartition(".")[0])
            if other in sources
        }
        for module, source in sources.items()
    }
    return [*TopologicalSorter(graph).static_order()]


def test_no_module_imports_itself_by_way_of_others():
    sources = {
        ".".join(("foreword", *path.with_suffix("").parts)): (ROOT / path).read_text()
        for path in SOURCES
    }
    assert len(import_order(sources)) == len(sources)
    with pytest.raises(CycleError):
        import_order({"a.b": "def f():\n    from a import c", "a.c": "from a.b import f"})


def test_packages_import_nothing_and_are_all_in_the_wheel():
    inits = [path for path in SOURCES if path.name == "__init__.py"]
    assert not [path for path in inits if list(imports((ROOT / path).read_text()))]
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {".".join(("foreword", *path.parent.parts)) for path in SOURCES} <= set(listed)


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "foreword", "replay", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "foreword.engine.cli" in loaded
    assert not loaded & {"numpy", "numba", "torch"}
