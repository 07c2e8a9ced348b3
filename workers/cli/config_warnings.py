"""What `check` and `reload` say of a config that is valid, but may not be what was meant."""

from collections.abc import Iterator

from fusion.errors import show
from workers.config import Config


def config_warnings(config: Config) -> Iterator[str]:
    for one in config.mqtt.inputs:
        known = config.frames.get(one.frame or next(iter(config.frames)))
        if known and "{frame}" not in one.topic:
            for name in one.readings or ():
                if "{" not in name and not known.policies[known.policy_of(name)].model:
                    yield (
                        f"source {show(name)} of the input {show(one.topic, 200)} has no model, "
                        "so its readings are rejected; give it one, or correct its name"
                    )
    for frame_name, frame in config.frames.items():
        if (conflict := frame.conflict).limit < conflict.warn:
            yield (
                f"frames.{frame_name}.conflict: limit = {conflict.limit:g} is below warn = "
                f"{conflict.warn:g}, so a result goes from ok to conflict and is never contested; "
                "if that is not meant, set both, with warn the lower"
            )
        for name, source in frame.sources.items():
            which = f"source {show(name)} of frame {show(frame_name)}"
            if source.model and not source.model.is_informative(frame.frame):
                yield (
                    f"the model of {which} carries no information; "
                    "make different readings favour different hypotheses"
                )
            if source.reliability == 0:
                yield f"{which} has reliability 0, so its reports never count"
