"""Reads the manual: its pages, their code blocks, and the ACL rights that it lists."""

import re
import textwrap
from typing import NamedTuple

import pytest

from tests.support import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
FENCE = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    line: int
    code: str


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(found[2], text.count("\n", 0, found.start(3)) + 1, textwrap.dedent(found[3]))
        for found in FENCE.finditer(text)
    ]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


def is_shown(shown, printed):
    """Whether a command printed what a page shows, in which `…` stands for any text."""
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("…"))
    return re.search(pattern, " ".join(printed.split()))


def documented_rights(*users):
    """The rights in the rows of "Least rights" that start with these words."""
    page = prose(DOCS / "reference/redis.md")
    rows = [re.search(rf"^\| {user}[^|]*\| `(.*)` \|$", page, re.M)[1] for user in users]
    return " ".join(rows).replace("\\|", "|").split()
