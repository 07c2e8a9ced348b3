"""Each source of the open entity, set against the others that are healthy."""

import numpy as np

from fusion.kernels.runtime.bits import EMPTY, LANES, clear_lanes, largest_of, lowest, spread
from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.record import Array, Bits, Record, array
from fusion.kernels.runtime.wide import plain
from fusion.kernels.step.entity import Entity, StoredReport, fault_of
from fusion.kernels.step.policy import StepSettings
from fusion.limits import MAX_HYPOTHESES, MAX_POLICIES, MAX_STORED, NONE, TOLERANCE

LEAST_LEANING = 0.05
"""A source takes a side when some hypothesis is this much less plausible than its favourite."""
LEAST_CONFLICT = 0.02
"""With more than this, the others oppose it."""
MAJORITY = 2 / 3
LEAST_PLAUSIBILITY = 1e-6
"""So that a source's own part can be divided out of the product."""


class Peer(Record):
    """One source that has a stored report."""

    first: int  # of its stored reports
    newest: int
    watch: int
    group: int
    row: int  # where its contour starts in `PeerTable.contours`
    favourites: Bits  # the hypotheses that it finds most plausible
    leaning: int  # the first of those; NONE if it takes no side
    is_wavering: bool  # it gives an input that takes no side
    vote: float  # 0 unless it is a witness: healthy, and taking a side. A group shares one vote.
    witnesses: float  # the others' votes
    verdict: int  # if it is opposed: the hypothesis that the others find most plausible together
    conflict: float  # with them, from 0 to 1; NONE if it or they take no side
    is_opposed: bool  # by two witnesses or more, together
    is_outvoted: bool  # besides, more than MAJORITY of them each favour their verdict
    prevails: bool  # against them, when it is fused with them


class PeerTable(Record):
    """The sources in the order of the stored reports, and the working memory that fills them."""

    count: int
    rows: Array[Peer] = array(MAX_STORED + 1)
    # Plausibilities over their largest: a row for each peer, and the witnesses' product.
    contours: Array[float] = array((MAX_STORED + 1) * MAX_HYPOTHESES)
    product: Array[float] = array(MAX_HYPOTHESES)
    votes: Array[float] = array(MAX_HYPOTHESES)
    contour: Array[float] = array(MAX_HYPOTHESES)  # of one source, before it is scaled
    factor: Array[float] = array(MAX_HYPOTHESES)  # of one more report, or of the others
    group_sizes: Array[int] = array(MAX_POLICIES + 1)
    means: Array[float] = array(MAX_POLICIES)  # for `trend.offset_of`


@kernel
def compare_peers(peers: PeerTable, settings: StepSettings, entity: Entity) -> None:
    """Call it after `evaluate`, whose weights it reads."""
    size = entity.layout.size
    for h in range(np.uint64(size)):
        peers.product[h] = 1.0
    for start in range(0, size, LANES):
        clear_lanes(peers.votes, start)
    peers.count = first = 0
    while first < entity.count:
        first = _add_peer(peers, settings, entity, first)
    votes = 0.0
    for index in range(np.uint64(peers.count)):
        peer = peers.rows[index]
        if peer.group and peer.vote:
            peer.vote /= peers.group_sizes[peer.group]
        votes += peer.vote
        spread(peers.votes, peer.favourites, peer.vote)
    for index in range(np.uint64(peers.count)):
        peer = peers.rows[index]
        peers.group_sizes[peer.group] = 0
        peer.witnesses = votes - peer.vote
        peer.conflict = NONE
        peer.is_opposed = peer.is_outvoted = False
        if peer.leaning != NONE and peer.witnesses > TOLERANCE:
            _compare(peers, peer, size)


@kernel
def _add_peer(peers: PeerTable, settings: StepSettings, entity: Entity, first: int) -> int:
    """Add the source of the stored report at `first`, and return the end of its reports."""
    size = entity.layout.size
    peer, oldest = peers.rows[np.uint64(peers.count)], entity.stored[np.uint64(first)]
    peer.row = peers.count * size
    peers.count += 1
    policy = settings.policies[np.uint64(oldest.policy)]
    # A report that is left out is still compared, as if it were new.
    _read_contour(peers.contour, entity, oldest, oldest.weight or policy.reliability)
    gives_input = oldest.weight > 0
    end = first + 1
    while end < entity.count and entity.stored[end].name_at == oldest.name_at:
        stored = entity.stored[end]
        gives_input |= stored.weight > 0
        _multiply_contour(peers, entity, stored, stored.weight or policy.reliability)
        end += 1
    largest = max(largest_of(peers.contour, size), LEAST_PLAUSIBILITY)
    is_witness = gives_input and not fault_of(entity, oldest)
    scale, least, favourites = 1 / largest, 1.0, EMPTY
    for h in range(np.uint64(size)):
        plausibility = max(peers.contour[h], LEAST_PLAUSIBILITY) * scale
        peers.contours[np.uint64(peer.row) + h] = plausibility
        least = min(least, plausibility)
        favourites |= np.uint64(plausibility > 1 - TOLERANCE) << h
    takes_side = least < 1 - LEAST_LEANING + TOLERANCE
    peer.first, peer.newest = first, end - 1
    peer.watch, peer.group, peer.favourites = oldest.watch, policy.group, favourites
    peer.leaning = lowest(favourites) if takes_side else NONE
    peer.is_wavering = gives_input and not takes_side
    peer.vote = 0.0
    if is_witness and takes_side:
        peer.vote = 1.0
        peers.group_sizes[peer.group] += 1
        _add_witness(peers, peer, size)
    return end


@kernel
def _read_contour(
    contour: Array[float], entity: Entity, stored: StoredReport, weight: float
) -> None:
    for start in range(0, entity.layout.size, LANES):
        clear_lanes(contour, start)
    spread(contour, entity.layout.whole, 1 - weight)
    for row in range(np.uint64(stored.first), np.uint64(stored.first + stored.count)):
        mass = plain(entity.masses[row], entity.exponents[row])
        spread(contour, entity.sets[row], weight * mass)


@kernel
def _multiply_contour(
    peers: PeerTable, entity: Entity, stored: StoredReport, weight: float
) -> None:
    """Fold one more of a source's reports into `peers.contour`, whose largest is then 1."""
    size = entity.layout.size
    _read_contour(peers.factor, entity, stored, weight)
    for h in range(size):
        before = max(peers.contour[h], LEAST_PLAUSIBILITY)
        peers.contour[h] = before * max(peers.factor[h], LEAST_PLAUSIBILITY)
    largest = largest_of(peers.contour, size)
    for h in range(size):
        peers.contour[h] /= largest


@kernel
def _add_witness(peers: PeerTable, peer: Peer, size: int) -> None:
    largest = 0.0
    for h in range(np.uint64(size)):
        peers.product[h] *= peers.contours[np.uint64(peer.row) + h]
        largest = max(largest, peers.product[h])
    if largest < 1e-50:
        for h in range(np.uint64(size)):
            peers.product[h] /= largest


@kernel
def _compare(peers: PeerTable, peer: Peer, size: int) -> None:
    """With c its contour and o the others' over its largest, the conflict is 1 - max(c * o)."""
    largest = together = 0.0
    for h in range(np.uint64(size)):
        own, product = peers.contours[np.uint64(peer.row) + h], peers.product[h]
        peers.factor[h] = others = product / own if peer.vote else product
        together = max(together, own * others)
        largest = max(largest, others)
    peer.conflict = max(0.0, 1 - together / largest)
    if peer.conflict > LEAST_CONFLICT + TOLERANCE and has_witnesses(peer):
        verdict = 0
        while verdict < size - 1 and peers.factor[verdict] <= largest * (1 - TOLERANCE):
            verdict += 1
        peer.verdict = verdict
        peer.is_opposed = True
        peer.is_outvoted = peers.votes[verdict] > MAJORITY * peer.witnesses + TOLERANCE
        peer.prevails = together > largest * peers.contours[peer.row + verdict] * (1 + TOLERANCE)


@kernel
def has_witnesses(peer: Peer) -> bool:
    """Two sources alone cannot say which of them is wrong, so it takes two others."""
    return peer.witnesses > 2 - TOLERANCE
