"""Which config was in force for an entity, since when, and what it kept from earlier ones."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from fusion.limits import NEVER
from fusion.result import Part
from fusion.settings import FrameSettings
from workers.history.answers import EarlierModel
from workers.history.past import Past
from workers.history.player import Configs
from workers.history.rerun import EpochRow, epochs_of
from workers.history.tables import REPORT_TIME_US, rows_about


class Switch(NamedTuple):
    """A shard's switch to a config."""

    batch: int
    time_us: int
    config: int
    digest: str


class Switches:
    """The switches of an entity's shard, up to a time in an epoch."""

    def __init__(self, past: Past, frame: str, entity: str, epoch: EpochRow, at_us: int) -> None:
        self._past = past
        self._frame = frame
        self._entity = entity
        self._epoch = epoch
        self._at_us = at_us

    def __iter__(self) -> Iterator[Switch]:
        """Newest first, as far back as history is kept."""
        epoch = self._epoch
        if epoch.config is None or epoch.digest is None:
            return
        found = [(epoch.batch, epoch.switched_us or 0, epoch.config, epoch.digest)]
        while found:
            yield (last := Switch(*found[0]))
            where = (
                f"{epochs_of(self._frame, self._entity)} AND batch < {last.batch} "
                f"AND epoch_us(switched) != {last.time_us}"
            )
            columns = "epoch_us(switched), config, digest"
            found = self._past.newest("epochs", columns, where, last.time_us)

    def since(self) -> float | None:
        """When the epoch's config came into force. A reshard is a switch to the same one."""
        same = takewhile(lambda switch: switch.digest == self._epoch.digest, self)
        return min((switch.time_us / 1e6 for switch in same if switch.time_us), default=None)

    def earlier_models(
        self, configs: Configs, settings: FrameSettings, parts: Sequence[Part]
    ) -> list[EarlierModel]:
        """The parts that were read by another model than the one in `settings`."""
        parts = [one for one in parts if one.mass and not _is_read_again(settings, one.source)]
        first_us = int(1e6 * (min((one.time for one in parts), default=NEVER) - settings.max_skew))
        eras: list[tuple[int, FrameSettings]] = []
        for switch in self:
            eras.append((switch.time_us, configs.settings(switch.config)))
            if switch.time_us <= first_us:
                break
        parts = [
            one
            for one in parts
            if any(then.model_of(one.source) != settings.model_of(one.source) for _, then in eras)
        ]
        found = []
        for part, read_us in self._readings(parts, first_us):
            later = [era for era in reversed(eras) if era[0] > read_us]
            model = eras[len(later)][1].model_of(part.source) if eras[len(later) :] else None
            if model and model != settings.model_of(part.source):
                time_us = next(at for at, then in later if then.model_of(part.source) != model)
                found.append(
                    EarlierModel(source=part.source, time=part.time, replaced=time_us / 1e6)
                )
        return found

    def _readings(self, parts: Sequence[Part], first_us: int) -> Iterator[tuple[Part, int]]:
        """Those of the parts that did not come as masses, each with a time in its config's era."""
        if not parts:
            return
        times_us = [round(1e6 * one.time) for one in parts]
        reports, epochs = (
            self._past.rows(one, first_us, self._at_us) for one in ("reports", "epochs")
        )
        rows = self._past.fetch(
            f"""
            SELECT unnest(coalesce(try(json_keys(report, 'values')), []) || [source]), time_us,
                epoch_us(coalesce(switched, arrived)), try(json_type(report, 'mass'))
            FROM (
                SELECT *, {REPORT_TIME_US} AS time_us FROM {reports}
                WHERE {rows_about(self._frame, self._entity)} AND outcome = 'applied'
                    AND time_us IN {times_us}
            ) AS own ASOF LEFT JOIN (
                SELECT batch, switched FROM {epochs} WHERE {epochs_of(self._frame, self._entity)}
            ) AS epoch ON own.batch > epoch.batch
            ORDER BY own.batch DESC
            """
        )
        sent = {(source, time_us): rest for source, time_us, *rest in rows}
        for part, time_us in zip(parts, times_us, strict=True):
            read_us, mass_type = sent.get((part.source, time_us), (time_us, None))
            if mass_type != "OBJECT":
                yield part, read_us


def _is_read_again(settings: FrameSettings, source: str) -> bool:
    """Whether its stored reading gets new masses at each evaluation."""
    model = settings.model_of(source)
    is_joint = settings.joint is not None and source in settings.joint.sources
    return not settings.learn and (is_joint or bool(model and model.holds_readings))
