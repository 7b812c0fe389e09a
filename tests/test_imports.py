"""Rules that import-linter cannot hold: it sees no submodules of other packages, and circles only by folder."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import oddsmith
from oddsmith.native import cache

ROOT = Path(oddsmith.__file__).parent
FILES = {
    ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in ROOT.rglob("*.py")
}
TREES = {module: ast.parse(file.read_bytes()) for module, file in FILES.items()}


def imported_names(node, skipped=()):
    """The dotted names imported under a node, outside those of the `skipped` kinds and `if TYPE_CHECKING`."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not isinstance(node, skipped) and not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported_names(child, skipped)


def imported_modules(module, skipped=()):
    names = imported_names(TREES[module], skipped)
    return {name if name in FILES else name.rpartition(".")[0] for name in names} & FILES.keys()


def test_only_native_uses_the_internals_of_numba():
    public = {"numba.extending.overload", "numba.extending.register_jitable"}
    uses = {
        (module, name)
        for module, tree in TREES.items()
        for name in imported_names(tree)
        if name.partition(".")[0] == "numba" and name not in public
    }
    assert {module.split(".")[1] for module, _ in uses} == {"native"}, uses


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too."""
    graph = {module: imported_modules(module) for module in FILES}
    order = TopologicalSorter(graph).static_order()
    assert set(order) == FILES.keys()


def test_the_kernel_cache_sees_every_import_that_a_kernel_could_use():
    for module, file in FILES.items():
        expected = {FILES[name] for name in imported_modules(module, ast.FunctionDef) - {"oddsmith"}}
        assert expected <= cache._read(file)[1], module
