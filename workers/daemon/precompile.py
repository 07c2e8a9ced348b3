"""`python -m workers.daemon.precompile` compiles all that the service needs, under any config."""

from fusion.engine.precompile import compile_optional_kernels
from fusion.report import Report
from fusion.tracker import Tracker
from workers.config import parse_config
from workers.shard.loop import warm

_SHAPE = {"at": [0], "scores": {"a": [1], "b": [0]}}
_HELD = {"kind": "scores", "holds": True, "window": 1, "reading": _SHAPE}
_SOURCES = {"held": {"model": _HELD}, "counted": {"keep": "all"}}
_FRAME = {"hypotheses": ["a", "b"], "ttl": 60, "sources": _SOURCES}


def main() -> None:
    compile_optional_kernels()
    config = parse_config({"frames": {"any": _FRAME}})
    warm(config)
    tracker = Tracker(config.frames["any"])
    tracker.push([Report(entity="e", source="held", value=0)])
    tracker.explain("e")
    tracker.mute("held")


if __name__ == "__main__":
    main()
