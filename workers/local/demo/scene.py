"""Four sensors watch a junction. One goes bad and is named, another is muted, and both return."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from fusion.report import Report

KINDS = ("car", "truck", "bus")
TRACKS = {f"track-{number}": kind for number, kind in enumerate(KINDS * 2, 1)}
"""The vehicles that wait at the junction, and what each really is. As many pass in each round."""
TONNES = {"car": (1.6, 0.2), "truck": (20.0, 0.6), "bus": (11.0, 0.3)}
MISTAKEN_FOR = {"car": "truck", "truck": "car", "bus": "car"}

TYPO = b'{"entity": "track-1", "source": "intern", "mass": {"cra": 0.8}}'
"""Sent through the client and also around it, so that there is a refusal and a reject to show."""


@dataclass(frozen=True)
class Act:
    """One stage of the scene: its text, and which sensors are faulty in it."""

    title: str
    story: str
    camera_is_bad: bool = False
    radar_is_down: bool = False


ACTS = (
    Act(
        "All is well",
        "No sensor is sure alone; the radar cannot tell truck from bus. Fused, they are.",
    ),
    Act(
        "Mud on the camera's lens",
        "Outvoted on track after track, it is named as unhealthy, and left out.",
        camera_is_bad=True,
    ),
    Act(
        "The radar is taken down for service",
        "The technician mutes it first, so it is left out and raises no alarm.",
        camera_is_bad=True,
        radar_is_down=True,
    ),
    Act(
        "The lens is wiped, the radar is back",
        "The camera counts again once it has agreed with the others for a while.",
    ),
)


def config_text(namespace: str) -> str:
    template = Template(files("workers.local.demo").joinpath("junction.toml").read_text())
    return template.substitute(namespace=namespace)


def readings(act: Act, round_number: int, noise: random.Random) -> Iterator[Report]:
    """One report from each working sensor on each track, each in the sensor's own terms."""
    passing = {f"passing-{round_number}-{lane}": kind for lane, kind in enumerate(KINDS * 2, 1)}
    for track, kind in (TRACKS | passing).items():
        seen = MISTAKEN_FOR[kind] if act.camera_is_bad else kind
        confidence = noise.uniform(0.85, 0.9) if act.camera_is_bad else noise.uniform(0.6, 0.75)
        yield Report(entity=track, source="camera", value=[seen, round(confidence, 2)])

        likely = noise.uniform(0.82, 0.88)
        shape = {name: likely if name == kind else (1 - likely) / 2 for name in KINDS}
        yield Report(entity=track, source="lidar", value=shape)

        yield Report(entity=track, source="scale", value=round(noise.gauss(*TONNES[kind]), 1))

        if not act.radar_is_down:
            size = "car" if kind == "car" else "truck|bus"
            yield Report(entity=track, source="radar", mass={size: noise.uniform(0.6, 0.7)})
