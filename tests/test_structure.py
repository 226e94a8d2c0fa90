"""The rules of docs/architecture.md on imports and names that `lint-imports` does not check."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["core", "primitives", "drawing", "backends", "numpy", "transforms", "storage"]
MODULES = {
    ".".join(("fnad", *path.relative_to(base).with_suffix("").parts)): ast.parse(path.read_bytes())
    for base, folders in [(ROOT / "fnad", ["."]), (ROOT, ["primitives", "backends", "transforms"])]
    for folder in folders
    for path in (base / folder).rglob("*.py")
}


def layer_of(module):
    """A layer's place from the bottom. All that is not listed is the top one."""
    name = [*module.split("."), ""][1]
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def imports(**options):
    graph = grimp.build_graph("fnad", cache_dir=None, **options)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


@pytest.fixture(scope="module")
def all_imports():
    return imports()


def test_no_import_goes_in_a_circle(all_imports):
    # Values, traces and primitives are defined in terms of each other, so the core's annotations
    # may point both ways. Nothing that runs may.
    in_core = imports(exclude_type_checking_imports=True).items()
    graph = all_imports | {module: found for module, found in in_core if layer_of(module) == 0}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= graph.keys()


def test_no_layer_imports_a_private_module_of_another(all_imports):
    private = [
        (module, imported)
        for module, found in all_imports.items()
        for imported in found
        if "._" in imported and layer_of(module) != layer_of(imported)
    ]
    assert private == []


def test_no_layer_names_a_module_of_a_higher_one_in_a_string(all_imports):
    named = [
        (module, node.value)
        for module, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and node.value in all_imports
        if "." in node.value and layer_of(node.value) > layer_of(module)
    ]
    assert named == []


def test_no_primitive_is_looked_up_by_a_name_written_in_the_code():
    lookups = [
        (module, ast.unparse(node))
        for module, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant)
        if ast.unparse(node.value) == "PRIMITIVES"
    ]
    assert lookups == []


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module, tree in MODULES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module)
    assert len(homes) > 100
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}
