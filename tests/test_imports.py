"""Imports run one way."""

import ast
import importlib
import re

import pytest

from fusion.kernels.runtime.cache import SOURCE_FILES
from tests.support import ROOT

LAYERS = {
    "workers": [
        "cli",
        "local",
        "backup http mqtt notify admin",
        "client daemon",
        "history",
        "shard",
        "pipeline inputs",
        "storage",
        "config_watch",
        "wire config keys listening logs signals sql",
        "token_settings webhook_settings devices",
        "errors files times",
    ],
    "fusion": [
        "classify",
        "fitting",
        "tracker",
        "engine",
        "belief mute",
        "settings kernels",
        "frame report result memo",
        "errors limits",
    ],
    "fusion.kernels": [
        "step batch rows",
        "library sensors windows joint",
        "verdict",
        "rules",
        "runtime",
    ],
}
"""The parts of each package. A part imports only from itself and from lower lines."""
ALLOWED_UPWARDS = {("fusion.frame", "fusion.belief.mass")}
"""`Frame.mass` imports `Mass` when it is called, so that a frame alone loads no compiler."""
IMPURE = {"workers", "redis", "hiredis", "logging", "time", "socket", "subprocess", "click"}

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("fusion", "workers")
    for path in (ROOT / package).rglob("*.py")
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


IMPORTS = {(module, other) for module, path in MODULES.items() for other in imported_by(path)}


def part_of(module, package):
    """The file or folder of a package that holds a module, if any does."""
    if module.startswith(f"{package}.") and not module.endswith("__main__"):
        return module.removeprefix(f"{package}.").split(".")[0]
    return None


def imports_from(package):
    return {(module, other) for module, other in IMPORTS if f"{module}.".startswith(f"{package}.")}


@pytest.mark.parametrize("package", LAYERS)
def test_a_part_imports_only_from_lower_layers(package):
    depth = {part: depth for depth, parts in enumerate(LAYERS[package]) for part in parts.split()}
    assert set(depth) == {part_of(module, package) for module in MODULES} - {None}
    upwards = set()
    for module, other in IMPORTS - ALLOWED_UPWARDS:
        own, theirs = part_of(module, package), part_of(other, package)
        if own and theirs and own != theirs and depth[theirs] <= depth[own]:
            upwards.add((module, other))
    assert upwards == set()


def test_no_modules_import_each_other_in_a_circle():
    edges = {(module, other) for module, other in IMPORTS - ALLOWED_UPWARDS if other in MODULES}
    while leaves := {other for _, other in edges} - {module for module, _ in edges}:
        edges = {(module, other) for module, other in edges if other not in leaves}
    assert edges == set()


def test_the_library_knows_nothing_of_the_service_or_the_clock():
    assert {pair for pair in imports_from("fusion") if pair[1].split(".")[0] in IMPURE} == set()


def test_the_service_leaves_the_kernels_to_the_library():
    assert {pair for pair in imports_from("workers") if "kernels" in pair[1]} == set()


def test_the_kernels_import_only_files_whose_change_compiles_them_again():
    ours = {MODULES[other] for _, other in imports_from("fusion.kernels") if other in MODULES}
    assert ours <= {*SOURCE_FILES, MODULES["fusion"]}
    assert [path for path in SOURCE_FILES if "kernels" not in path.parts] == [
        MODULES["fusion.limits"]
    ]


def test_the_library_has_few_loose_modules():
    assert len(list((ROOT / "fusion").glob("*.py"))) <= 10


def test_a_module_that_the_docs_import_from_defines_the_name_itself():
    text = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").rglob("*.md"))
    shown = set(re.findall(r"^from (fusion\.\w+) import (\w+)", text, re.MULTILINE))
    assert {module for module, _ in shown} >= {"fusion.settings", "fusion.report", "fusion.tracker"}
    for module, name in shown:
        assert getattr(importlib.import_module(module), name).__module__ == module
