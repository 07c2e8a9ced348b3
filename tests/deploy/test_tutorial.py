"""The tutorial's own commands, in one shell, print what the page says they do."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.deploy.tools import tool
from tests.docs.pages import is_shown
from tests.support import ROOT
from workers.local.server import free_port

PAGE = (ROOT / "docs/tutorial.md").read_text()
STEPS = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", PAGE, re.S)
END_OF_STEP = "@@@"


def on_free_ports(folder):
    """The page's commands, with a checkout in `folder`. The usual ports may be someone else's."""
    redis, page, metrics, prometheus = (str(free_port()) for _ in range(4))
    for name in ("config", "deploy/prometheus"):
        shutil.copytree(ROOT / name, folder / name)
    local = folder / "deploy/prometheus/local.yml"
    local.write_text(local.read_text().replace(":9464", f":{metrics}"))
    script = "".join(f"{commands}echo {END_OF_STEP}\n" for commands, _ in STEPS)
    script = script.replace("dsfusion up", f"dsfusion up --port {page} --metrics-port {metrics}")
    script = script.replace(":9090", f":{prometheus}").replace(":8080", f":{page}")
    return f"export DSFUSION_REDIS_URL=redis://127.0.0.1:{redis}\n{script}"


def run_shell(script, folder):
    programs = [Path(sys.executable).parent, tool("prometheus").parent, tool("curl").parent]
    path = os.pathsep.join([*map(str, programs), os.environ["PATH"]])
    with subprocess.Popen(
        [tool("bash"), "-e", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path, "COLUMNS": "100", "no_proxy": "127.0.0.1"},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            printed, _ = shell.communicate(timeout=240)
        finally:
            with suppress(ProcessLookupError):  # whatever a failed step left running
                os.killpg(shell.pid, signal.SIGTERM)
    assert shell.returncode == 0, printed
    return printed


def test_tutorial_leads_from_a_csv_to_a_firing_alert_and_a_better_config(tmp_path):
    printed = run_shell(on_free_ports(tmp_path), tmp_path).split(END_OF_STEP)[:-1]
    assert "DsfusionSourceUnhealthy" in printed[-6]
    scores = re.search(r"balanced accuracy +([\d.]+)% +([\d.]+)%", printed[-2])
    assert float(scores[1]) < 80 and float(scores[2]) > 90, printed[-2]
    assert (tmp_path / "tutorial/prometheus-data/wal").is_dir()
    for (commands, shown), actual in zip(STEPS, printed, strict=True):
        assert is_shown(shown, actual), f"{commands}\nprinted:\n{actual}"
