"""The manual's links resolve, and its reference is current and complete."""

import re
from typing import get_args
from urllib.parse import unquote

import click

from docs import make_api
from tests.docs.pages import DOCS, PAGES, blocks, each, prose
from tests.support import ROOT
from workers.cli import COMMANDS, main
from workers.config import Config


def test_the_files_that_the_docs_name_exist():
    paths = re.findall(r"`((?:fusion|workers|tests)/[\w/.]*)`", "".join(map(prose, PAGES)))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def anchors(page):
    """The names that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each([*PAGES, ROOT / "config/README.md", ROOT / "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / unquote(path) if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), path


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


@each(PAGES)
def test_commands_and_their_options_exist(page):
    text = "\n".join(code for kind, _, code in blocks(page) if kind in ("sh", "bash", "console"))
    for name, rest in re.findall(
        r"(?m)(?:^|\$ |\| |bin/)dsfusion ([a-z]+)((?:\\\n|[^|#&;\n])*)", text
    ):
        command = main.get_command(click.Context(main), name)
        known = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        assert set(re.findall(r" (--[\w-]+)", rest)) <= known | {"--help"}


def test_the_api_reference_is_up_to_date():
    is_current = make_api.PAGE.read_text(encoding="utf-8") == make_api.render()
    assert is_current, "docs/reference/api.md differs from the docstrings; run `make docs`"


def test_every_public_name_has_a_docstring():
    missing = make_api.undocumented()
    assert not missing, "add a docstring to:\n" + "\n".join(missing)


def test_every_command_is_documented():
    text = (DOCS / "reference/commands.md").read_text()
    assert [name for part in COMMANDS.values() for name in part if f"`{name}" not in text] == []


def setting_names(annotation):
    """The keys of a table of the config, and of all the tables within it."""
    for name, field in getattr(annotation, "model_fields", {}).items():
        yield field.alias or name
        yield from setting_names(field.annotation)
    for inner in get_args(annotation):
        yield from setting_names(inner)


def test_every_setting_is_documented():
    pages = [page.read_text(encoding="utf-8") for page in PAGES if page != make_api.PAGE]
    words = set(re.findall(r"(?<=[`\[.\n])\w+(?=[`\].]| = )", "".join(pages)))
    assert set(setting_names(Config)) - words == set()
