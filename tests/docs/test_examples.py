"""The manual's examples work as written, in order, and print what it shows."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
import tomli_w

from tests.docs.pages import DOCS, PAGES, blocks, each, is_shown
from tests.mqtt.conftest import bridge, broker  # noqa: F401
from tests.mqtt.mosquitto import MOSQUITTO, device
from tests.mqtt.test_home import Panel
from tests.notify.helpers import notifying
from tests.notify.receiver import Receiver
from tests.support import ROOT, cli, wait_for, worker_thread
from workers import Client
from workers.config import parse_config
from workers.local.packages import install
from workers.local.server import VALKEY, run_server

TESTED_APART = {
    "README.md": "below",
    "changing-the-config.md": "below",
    "extending.md": "below",
    "history.md": "below",
    "home-assistant.md": "below",
    "machine-faults.md": "below",
    "deploy.md": "tests/deploy and tests/client/test_certificates.py, as far as it can be",
    "http.md": "tests/http/test_manual.py",
    "performance.md": "it runs the benchmarks",
    "tutorial.md": "tests/deploy/test_tutorial.py",
}


class Reader:
    """Follows a page in the current folder. dsfusion runs in this process, to save its starts."""

    def __init__(self, stack, client, url):
        self.client, self._stack, self._url = client, stack, url
        self.addresses = {}
        """What takes the place of each address in a page's config."""
        self.daemons = [worker_thread]
        """What `dsfusion up` starts. Each takes the config's path."""

    def follow(self, page, after_each=lambda: None):
        names, printed = {"__name__": "__main__"}, ""
        for language, line, code in blocks(page):
            if language == "python":
                exec(compile("\n" * (line - 1) + code, str(page), "exec"), names)
                self._wait_for_the_worker()
            elif language == "sh" and not code.startswith("make "):
                printed = "".join(map(self.run, code.replace("\\\n", "").splitlines()))
                after_each()
            elif language == "text":
                assert is_shown(code, printed), printed
            elif language == "toml":
                for shown, real in self.addresses.items():
                    code = code.replace(shown, real)
                with Path("dsfusion.toml").open("a") as config:
                    config.write(f"\n{code}")
        assert self.client.rejected() == []

    def run(self, command):
        program, *arguments = shlex.split(command, comments=True)
        if (program, arguments) == ("dsfusion", ["up"]):
            return self._up()
        if program == "dsfusion":
            done = cli(*arguments)
            assert done.exit_code == 0, f"{command}\n{done.stderr}"
            printed = done.stdout
        else:
            before = self._consumed()
            printed = subprocess.check_output(["sh", "-ec", command], text=True, timeout=30)
            if program == "mosquitto_pub":
                wait_for(lambda: self._consumed() > before)
        self._wait_for_the_worker()
        return printed

    def start_the_default_service(self):
        self.run("dsfusion init")
        self.run("dsfusion up")

    def _up(self):
        config = tomllib.loads(Path("dsfusion.toml").read_text()) | {"redis": {"url": self._url}}
        path = Path("service.toml").absolute()
        path.write_text(tomli_w.dumps(config))
        for daemon in self.daemons:
            self._stack.enter_context(daemon(path))
        wait_for(lambda: self.client.frames() and self.client.status()[0].worker)
        return ""

    def _consumed(self):
        return sum(shard.consumed for shard in self.client.status())

    def _wait_for_the_worker(self):
        """A reader is slower than the worker."""
        wait_for(lambda: self.client.backlog() == 0)


def add_program(folder, name, command):
    (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    (folder / name).chmod(0o755)


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with ExitStack() as stack:
        server = stack.enter_context(run_server(tmp_path / "redis", aof=False))
        monkeypatch.setenv("DSFUSION_REDIS_URL", server.url)
        command = [install(VALKEY) / "valkey-cli", "-e", "-p", server.port]
        add_program(tmp_path, "redis-cli", command)
        yield Reader(stack, stack.enter_context(Client(server.url)), server.url)


def has_examples(page):
    return any(block.language in ("python", "sh") for block in blocks(page))


@each(page for page in PAGES if has_examples(page) and page.name not in TESTED_APART)
def test_the_examples_run_in_order(page, reader):
    reader.start_the_default_service()
    reader.follow(page)


def test_the_readme_leads_to_a_decision(reader):
    reader.follow(ROOT / "README.md")
    assert reader.client.get("track-7").decision == "car"


def test_history_has_what_the_readme_published(reader):
    reader.follow(ROOT / "README.md")
    reader.follow(DOCS / "history.md")


def test_a_threshold_is_compared_reloaded_and_rolled_back(reader):
    reader.start_the_default_service()
    reader.run("dsfusion publish --entity clear --source camera --value car")
    reader.run("dsfusion publish --entity close --source radar --mass car=0.5")
    decisions = []
    page = DOCS / "changing-the-config.md"
    reader.follow(page, lambda: decisions.append(reader.client.get("close").decision))
    assert decisions == ["car", "car", None, "car"]


def test_a_table_leads_to_a_live_alert(reader, tmp_path):
    page = DOCS / "machine-faults.md"
    shutil.copytree(ROOT / "config/machines", tmp_path, dirs_exist_ok=True)
    with Receiver() as receiver:
        reader.addresses["http://127.0.0.1:9000"] = receiver.url
        reader.daemons.insert(0, notifying)
        reader.follow(page)
        (post,) = wait_for(lambda: receiver.posts)
    (shown,) = [json.loads(block.code) for block in blocks(page) if block.language == "json"]
    assert json.loads(post.body)["type"] == shown["type"]
    assert shown["data"].items() <= post.data.items()


def test_a_message_reaches_home_assistant(broker, bridge, reader, tmp_path):  # noqa: F811
    publish = [install(MOSQUITTO) / "mosquitto_pub", "-h", "127.0.0.1", "-p", broker.port]
    add_program(tmp_path, "mosquitto_pub", publish)
    reader.addresses["mqtt://127.0.0.1:1883"] = broker.url
    reader.daemons.append(bridge)
    with device(broker) as listener:
        panel = Panel(listener)
        reader.follow(DOCS / "home-assistant.md")
        wait_for(lambda: panel.states("decision") == {"hall": "occupied"})


def test_the_examples_of_extending_work_on_a_copy_of_the_library(tmp_path):
    page = blocks(DOCS / "extending.md")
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


def configs(page):
    return [code for kind, _, code in blocks(page) if kind == "toml" and "hypotheses" in code]


@each(filter(configs, PAGES))
def test_the_configs_load(page):
    for code in configs(page):
        assert parse_config(tomllib.loads(code), page.name).frames
