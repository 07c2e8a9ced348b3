"""The rules that need no thresholds: how long, and how often, the others have opposed a source."""

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.wide import plain
from fusion.kernels.step.entity import Entity, fault_of
from fusion.kernels.step.health.peers import Peer, PeerTable
from fusion.kernels.step.health.watch import (
    IS_SPELL_COUNTED,
    TWO_WITNESSES,
    WAS_OUTVOTED,
    Signs,
)
from fusion.limits import NONE, TOLERANCE

SPELL_ROUNDS = 4
"""A spell counts once the sources have sent so many readings each, on average."""
STUCK_SPELLS = 4 * 8
"""In eighths. A spell of one round takes two away: that is the others' noise."""
LEAST_CLAIM = 0.1
FULL_CLAIM = 0.3
"""A reading's claim is the discounted mass that it keeps off the whole frame. A spell counts for
nothing up to the least claim, and in full from this one."""
CONFLICT_MINUTES = 720
MOST_CONFLICT = 0.4
LONGEST_STEP_MINUTES = 60
PREVAILING_SLOWER = 3
"""A source that decides the result while the others stay as they are may see what they cannot."""
CALM_MINUTES = 60
UNREST_WEIGHT = 4
"""A minute of being outvoted undoes so many calm ones."""


@kernel
def follow_leanings(peers: PeerTable, entity: Entity) -> None:
    """Note, in each other watch, the healthy sources that have just changed their leaning."""
    turned = 0
    for index in range(peers.count):
        peer = peers.rows[index]
        if peer.watch == NONE or peer.is_wavering:
            continue
        signs = entity.watches[peer.watch].signs
        leaning = 1 + peer.leaning if peer.vote else 0
        has_turned = leaning != signs.leaning and not fault_of(entity, entity.stored[peer.first])
        signs.leaning = leaning
        if has_turned and turned < 3:  # any three hold two others for every source
            turned += 1
            for other in range(entity.watch_count):
                if other != peer.watch:
                    _add_witness(entity.watches[other].signs, 1 + peer.watch)


@kernel
def _add_witness(signs: Signs, witness: int) -> None:
    signs.witness = witness if signs.witness in (0, witness) else TWO_WITNESSES


@kernel
def follow_spell(signs: Signs, entity: Entity, peer: Peer, readings: int) -> None:
    """A spell counts only if two others have changed their leaning since the last that did.

    So one witness that flickers cannot make a source stuck, and nor can one long event.
    """
    sources = int(peer.witnesses + TOLERANCE) + 1
    if not peer.is_opposed:
        if 0 < signs.spell <= sources and not signs.marks & IS_SPELL_COUNTED:
            signs.spells = max(signs.spells - 2, 0)
        signs.spell = 0
        signs.marks &= ~IS_SPELL_COUNTED
    elif not signs.marks & IS_SPELL_COUNTED:
        signs.spell = min(signs.spell + readings, 255)
        if signs.spell >= min(SPELL_ROUNDS * sources, 255) and signs.witness == TWO_WITNESSES:
            signs.spells = min(signs.spells + _spell_eighths(entity, peer), 255)
            signs.witness = 0
            signs.marks |= IS_SPELL_COUNTED


@kernel
def _spell_eighths(entity: Entity, peer: Peer) -> int:
    """A reading that claims little is nearly as likely when the others are right.

    One that is torn between hypotheses, as near a threshold, counts in full: it should have moved.
    """
    claim = 0.0
    for index in range(peer.first, peer.newest + 1):
        stored, mass = entity.stored[index], 0.0
        for row in range(stored.first, stored.first + stored.count):
            if entity.sets[row] != entity.layout.whole:
                mass += plain(entity.masses[row], entity.exponents[row])
        claim = max(claim, stored.weight * mass)
    share = (claim - LEAST_CLAIM) / (FULL_CLAIM - LEAST_CLAIM)
    return int(8 * min(max(share, 0.0), 1.0) + 0.5 + TOLERANCE)


@kernel
def follow_conflict(signs: Signs, peer: Peer, minutes: int) -> None:
    """The minutes since the last report count against a source if it was outvoted at both ends."""
    if minutes:
        is_outvoted = peer.is_outvoted and signs.marks & WAS_OUTVOTED != 0
        gain = min(minutes, LONGEST_STEP_MINUTES) / CONFLICT_MINUTES
        if is_outvoted and peer.prevails and not signs.spells:
            gain /= PREVAILING_SLOWER
        signs.conflict += gain * ((peer.conflict if is_outvoted else 0.0) - signs.conflict)
        if signs.fault:
            calm = -UNREST_WEIGHT * minutes if is_outvoted else minutes
            signs.calm_minutes = min(max(signs.calm_minutes + calm, 0), CALM_MINUTES)
    signs.marks &= ~WAS_OUTVOTED
    if peer.is_outvoted:
        signs.marks |= WAS_OUTVOTED
