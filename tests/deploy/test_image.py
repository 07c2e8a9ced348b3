"""The Dockerfile's steps without Docker: each path of the image is moved into a folder."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

from benchmarks.release import EVERY_RULE
from tests.deploy.tools import DEPLOY, run
from tests.oracle.traffic import FRAMES
from tests.support import ROOT, read_stream, send

STEPS = re.findall(r"^([A-Z]+) (.*)", (DEPLOY / "Dockerfile").read_text().replace("\\\n", ""), re.M)
COPIES = [shlex.split(text) for verb, text in STEPS if verb == "COPY" and "--from" not in text]


def test_the_build_context_is_just_what_the_dockerfile_copies():
    allowed = re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M)
    assert allowed == [source for *sources, _ in COPIES for source in sources]
    assert all((ROOT / source).exists() for source in allowed)


def build(root):
    """Follow the steps under `root`, and return the image's environment."""
    source, environment = root / "src", {}
    source.mkdir()
    for *names, _ in COPIES:
        for name in names:
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, source / name, ignore=lambda *_: ["__pycache__"])
            else:
                shutil.copy(ROOT / name, source)
    for verb, text in STEPS:
        text = re.sub(r"(?<=[ =])(?=/(opt|var|etc)/)", str(root), text)
        if verb == "RUN":
            text = text.replace("python -m", f"{sys.executable} -m")
            subprocess.run(re.sub(r"-[og] \d+", "", text), shell=True, cwd=source, check=True)
        elif verb == "ENV":
            environment.update([os.path.expandvars(text).split("=", 1)])
    shutil.rmtree(source)  # only the virtual environment reaches the last stage
    return environment


@pytest.mark.skipif(
    "TEST_IMAGE" not in os.environ, reason="it installs and compiles all anew; set TEST_IMAGE=1"
)
def test_the_image_fuses_and_explains_with_nothing_compiled(
    tmp_path, redis, redis_url, keys, namespace, config_file
):
    environment = build(tmp_path) | {"DSFUSION_REDIS_URL": redis_url}
    config = Path(environment["DSFUSION_CONFIG"])
    config.parent.mkdir(parents=True)
    config_file((DEPLOY / "dsfusion.toml").read_text()).replace(config)
    installed = set(tmp_path.rglob("*"))

    send(redis, namespace, {"entity": "track-7", "source": "camera", "value": "bus"})
    run("dsfusion", "worker", "--drain", "--metrics-port", "0", env=environment, cwd=tmp_path)

    assert [result["decision"] for result in read_stream(redis, keys.results)] == ["bus"]
    assert "camera" in run("dsfusion", "explain", "track-7", env=environment, cwd=tmp_path)
    config.write_text(tomli_w.dumps({"frames": FRAMES | EVERY_RULE}))
    lines = tmp_path / "reports.jsonl"
    lines.write_text('{"frame": "vehicle", "entity": "e", "source": "s", "mass": {}}')
    run("dsfusion", "replay", lines, env=environment, cwd=tmp_path)
    assert {path for path in set(tmp_path.rglob("*")) - installed if path.is_file()} == {lines}
