"""Compiles the kernels that only some configs need, ahead of knowing the config."""

from fusion.belief.calculator import rule_address
from fusion.kernels import sensors
from fusion.kernels.rules.catalog import RULES
from fusion.kernels.runtime.jit import address
from fusion.kernels.step.inspection import digest_name
from fusion.kernels.step.restating import restate_open_entity
from fusion.kernels.verdict.groups import merge_groups
from fusion.settings.models import KINDS


def compile_optional_kernels() -> None:
    for rule in RULES:
        rule_address(rule)
    for model in KINDS.values():
        address(getattr(sensors, model.kernel))
    address(merge_groups)
    address(restate_open_entity)
    digest_name(b"")
