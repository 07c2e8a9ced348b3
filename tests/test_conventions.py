"""What keeps the source easy to search and to read."""

import ast
from collections import Counter

import pytest

from tests.support import ROOT


@pytest.fixture(scope="module")
def nodes():
    return [
        (str(path.relative_to(ROOT)), node)
        for package in ("fusion", "workers")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    ]


@pytest.fixture(scope="module")
def classes(nodes):
    return [(path, node) for path, node in nodes if isinstance(node, ast.ClassDef)]


def test_no_class_name_is_used_twice(classes):
    counts = Counter(node.name.lstrip("_") for _, node in classes)
    assert [name for name, count in counts.items() if count > 1] == []


def test_each_class_says_what_it_is_for(classes):
    assert [(path, node.name) for path, node in classes if not ast.get_docstring(node)] == []


def test_no_loop_hides_a_condition_in_its_header(nodes):
    loops = [(path, node) for path, node in nodes if isinstance(node, ast.For | ast.comprehension)]
    hiding = [
        (path, loop.iter.lineno)
        for path, loop in loops
        if any(isinstance(part, ast.IfExp) for part in ast.walk(loop.iter))
    ]
    assert hiding == []
