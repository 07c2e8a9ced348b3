"""The docs' examples work as written, their links resolve, and the API reference is current."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
import tomllib
from contextlib import ExitStack
from urllib.parse import unquote

import click
import pytest

from docs import make_api
from tests.support import ROOT, cli, wait_for, worker_thread, write_config
from workers import Client
from workers.cli import COMMANDS, main
from workers.config import load_config, parse_config
from workers.local.packages import install
from workers.local.server import VALKEY, run_server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each fenced block's language, its first line's number, and its text."""
    text = page.read_text(encoding="utf-8")
    return [
        (found[2], text.count("\n", 0, found.start(3)) + 1, textwrap.dedent(found[3]))
        for found in FENCE.finditer(text)
    ]


def is_redis_cli(language, code):
    """A block of plain `redis-cli COMMAND` calls. With an option, it could name another server."""
    commands = re.findall(r"^[^#\s].*", code, re.MULTILINE)
    return language in ("sh", "bash") and all(re.match("redis-cli [A-Z]", c) for c in commands)


def examples(page):
    return [one for one in blocks(page) if one[0] == "python" or is_redis_cli(one[0], one[2])]


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


def start_service(stack, folder, monkeypatch):
    """What a reader has after `dsfusion init` and `dsfusion up`, with `redis-cli` aimed at it."""
    server = stack.enter_context(run_server(folder / "redis", aof=False))
    monkeypatch.setenv("DSFUSION_REDIS_URL", server.url)
    cli("init")
    frames = "[frames" + (folder / "dsfusion.toml").read_text().split("[frames", 1)[1]
    config = load_config(write_config(folder / "service.toml", frames, url=server.url))
    stack.enter_context(worker_thread(config))
    wait_for(stack.enter_context(Client(server.url)).frames)

    shim = folder / "redis-cli"
    shim.write_text(f'#!/bin/sh\nexec "{install(VALKEY)}/valkey-cli" -e -p {server.port} "$@"\n')
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return stack.enter_context(Client(server.url))


@each(filter(examples, PAGES))
def test_the_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {"__name__": "__main__"}
    with ExitStack() as stack:
        service = None
        if any(re.search("Client|redis", code) for _, _, code in examples(page)):
            service = start_service(stack, tmp_path, monkeypatch)
        for language, line, code in examples(page):
            if language == "python":
                exec(compile("\n" * (line - 1) + code, str(page), "exec"), names)
            else:
                subprocess.run(["sh", "-ec", code], check=True, timeout=30)
            if service:  # a reader is slower than the worker
                wait_for(lambda: service.backlog() == 0)
        for client in (value for value in names.values() if isinstance(value, Client)):
            client.close()
        assert service is None or service.rejected() == []


def test_the_examples_of_extending_work_on_a_copy_of_the_library(tmp_path):
    page = blocks(ROOT / "docs/extending.md")
    shutil.copytree(ROOT / "fusion", tmp_path / "fusion", ignore=shutil.ignore_patterns("*.nb?"))
    for heading, *lines in (code.splitlines(True) for kind, _, code in page if kind == "diff"):
        path = tmp_path / heading.strip("# \n")
        source = path.read_text(encoding="utf-8")
        context = "".join(line[1:] for line in lines if line.startswith(" "))
        assert source.count(context) == 1, context
        changed = source.replace(context, "".join(line[1:] for line in lines))
        path.write_text(changed, encoding="utf-8")
    (check,) = [code for kind, _, code in page if "after the changes" in kind]
    # It compiles the engine for one report, so the machine code need not be fast.
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_OPT": "0"}
    subprocess.run([sys.executable, "-c", check], cwd=tmp_path, env=environment, check=True)


def test_the_files_that_the_docs_name_exist():
    paths = re.findall(r"`((?:fusion|workers|tests)/[\w/.]*)`", "".join(map(prose, PAGES)))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def configs(page):
    return [code for kind, _, code in blocks(page) if kind == "toml" and "hypotheses" in code]


@each(filter(configs, PAGES))
def test_the_configs_load(page):
    for code in configs(page):
        assert parse_config(tomllib.loads(code), page.name).frames


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The names that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each([*PAGES, ROOT / "config/README.md"])
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / unquote(path) if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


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
    assert is_current, "docs/api.md differs from the docstrings; run `make docs`"


def test_every_public_name_has_a_docstring():
    missing = make_api.undocumented()
    assert not missing, "add a docstring to:\n" + "\n".join(missing)


def test_every_command_is_documented():
    text = (ROOT / "docs/commands.md").read_text()
    assert [name for part in COMMANDS.values() for name in part if f"`{name}" not in text] == []
