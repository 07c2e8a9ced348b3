"""A frame's mutes, put into the table that the step reads."""

import msgspec

from fusion.kernels.step.mutes import MuteTable, mute_key
from fusion.mute import MuteEnds

_encode = msgspec.json.Encoder().encode


def load_mutes(table: MuteTable, ends: MuteEnds) -> None:
    """Make the table hold just these."""
    rows = sorted(
        (mute_key(_encode(source)[1:-1], b"" if entity is None else _encode(entity)), end_us)
        for (entity, source), end_us in ends.items()
    )
    table.fill({"keys": [key for key, _ in rows], "ends_us": [end_us for _, end_us in rows]})
