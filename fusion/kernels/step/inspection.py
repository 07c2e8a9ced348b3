"""The entries through which Python opens a state, to read or edit it, and packs it again."""

from fusion.kernels.runtime.jit import entry
from fusion.kernels.runtime.memory import start_of
from fusion.kernels.runtime.record import Array, Byte
from fusion.kernels.step.context import StepContext
from fusion.kernels.step.entity import Entity
from fusion.kernels.step.health.peers import compare_peers
from fusion.kernels.step.health.watching import lacks_watches, start_watches
from fusion.kernels.step.packing import pack, unpack
from fusion.kernels.step.policy import StepSettings, weigh
from fusion.kernels.step.sources import source_digest


@entry
def open_state(box: Array[Entity], buffer: Array[Byte], size: int) -> bool:
    return unpack(box[0], start_of(buffer), size)


@entry
def close_state(box: Array[Entity], buffer: Array[Byte]) -> int:
    return pack(box[0], start_of(buffer))


@entry
def watch_state(settings_box: Array[StepSettings], box: Array[Entity]) -> None:
    """Give an open state the watches that the step would."""
    if lacks_watches(settings_box[0], box[0]):
        start_watches(settings_box[0], box[0])


@entry
def compare_sources(box: Array[StepContext], entity_box: Array[Entity]) -> None:
    """`compare_peers` for an open state, whose reports have been given their weights."""
    compare_peers(box[0].peers, box[0].settings, entity_box[0])


@entry
def digest_name(name: bytes) -> int:
    return source_digest(start_of(name), len(name))


@entry
def weigh_stored(
    settings_box: Array[StepSettings], box: Array[Entity], index: int, time_us: int
) -> tuple[float, int]:
    """`policy.weigh` for one of an open state's reports."""
    stored = box[0].stored[index]
    return weigh(settings_box[0].policies[stored.policy], box[0], stored, time_us)
