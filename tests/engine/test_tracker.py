"""The engine through `Tracker`: what the random traffic against the oracle does not reach."""

import pytest

from fusion import FrameSettings, InputError, Report, Tracker
from fusion.limits import MAX_STORED


def tracker(hypotheses=("A", "B"), ttl="never", **settings):
    return Tracker(FrameSettings(hypotheses=list(hypotheses), ttl=ttl, **settings))


def say(source, mass, time=None, entity="e", **fields):
    return Report(entity=entity, source=source, mass=mass, time=time, **fields)


def test_explain_gives_each_reports_part_and_why_it_is_left_out():
    sources = {"old": {"ttl": 5}, "fading": {"half_life": 10, "reliability": 0.8}}
    fusing = tracker(sources=sources | {"still": {"stuck_after": 8}})
    fusing.push(
        [
            *(say("fading", {"A": 0.5}, 0), say("still", {"B": 0.9}, 0)),
            *(say("gone", {}, 1), say("blank", {"*": 1}, 1)),
            *(say("still", {"B": 0.9}, 9), say("firm", {"B": 0.5}, 10)),
        ]
    )
    parts = {part.source: part for part in fusing.explain("e").parts}
    assert {name: part.left_out for name, part in parts.items()} == {
        "fading": None,
        "still": "stuck",
        "gone": "withdrawn",
        "blank": "vacuous",
        "firm": None,
    }
    assert (parts["fading"].age_seconds, parts["fading"].reliability) == (10, pytest.approx(0.4))
    assert parts["fading"].mass == {"A": 0.5, "*": 0.5}
    assert parts["fading"].effect["A"] == pytest.approx(1 / 3 - 1 / 4, abs=2e-6)
    assert (fusing.get("e").decision, parts["firm"].decision_without) == ("B", "A")


def test_the_decision_without_a_source_is_not_held_by_hysteresis():
    fusing = Tracker(FrameSettings(hypotheses=["A", "B"], ttl=9, decision={"hysteresis": 0.9}))
    masses = {"loud": {"A": 0.99}, "quiet": {"B": 0.5}}
    fusing.push([Report(entity="e", source=name, mass=mass) for name, mass in masses.items()])
    without = {part.source: part.decision_without for part in fusing.explain("e").parts}
    assert without == {"loud": "B", "quiet": "A"}


@pytest.mark.parametrize("keep", [1, 3, "all"])
def test_explain_leaves_out_a_withdrawal_that_a_later_report_has_replaced(keep):
    fusing = tracker(sources={"*": {"keep": keep}})
    fusing.push([say("s", {"A": 0.5}, 0), say("s", {}, 1), say("s", {"B": 0.5}, 2)])
    assert [(part.time, part.left_out) for part in fusing.explain("e").parts] == [(2, None)]


@pytest.mark.parametrize("size", [3, 64])
def test_accumulated_evidence_never_underflows(size):
    fusing = tracker([f"h{index}" for index in range(size)], sources={"*": {"keep": "all"}})
    one = fusing.push([say("s", {"h0": 0.9})] * 1000 + [say("s", {"h1": 0.9})] * 1000)[-1]
    assert (one.belief["h0"], one.belief["h1"]) == (0.5, 0.5)


def test_names_come_back_exactly_as_they_were_sent():
    entity, source = 'a "b"\\\n\0é🚌', "\x01" * 256
    fusing = tracker(["ü\\", 'q"'], publish_mass=True)
    reports = [say(source, {"ü\\": 0.6}, entity=entity), say("t", {'q"': 0.8}, entity=entity)]
    result = fusing.push(reports)[-1]
    assert (result.entity, result.suspect, result.decision) == (entity, source, 'q"')
    assert result.mass == {"ü\\": 0.230769, 'q"': 0.615385, "*": 0.153846}
    assert [part.source for part in fusing.explain(entity).parts] == [source, "t"]


def test_a_step_goes_on_when_its_buffers_fill():
    """More results, more JSON and more state than one call of the kernel has room for."""
    fusing = tracker([f"hypothesis-{index}" for index in range(8)], ttl=10)
    entities = [f"e{index}" for index in range(40_000)]
    reports = [say("s" * 250, {"hypothesis-1": 0.5}, 0, entity) for entity in entities]
    assert [result.entity for result in fusing.push(reports)] == entities
    assert {fusing.get(entity).belief["hypothesis-1"] for entity in entities[::999]} == {0.5}
    assert sorted(result.entity for result in fusing.advance(10)) == sorted(entities)
    assert fusing.get("e0") is None


def test_a_full_entity_refuses_a_new_source_and_still_hears_the_others():
    fusing = tracker()
    fusing.push([say(index, {}) for index in range(MAX_STORED)])
    with pytest.raises(InputError, match="is full"):
        fusing.push([say("one more", {"A": 0.5})])
    assert fusing.push([say(0, {}, 1)])[0].status == "unknown"


def test_a_bad_report_stops_a_push_before_any_is_applied():
    fusing = tracker()
    with pytest.raises(InputError, match='"C" is not in the frame'):
        fusing.push([say("s", {"A": 0.5}), say("t", {"C": 0.5})])
    assert fusing.get("e") is None


def test_decay_is_not_looked_at_for_ever():
    fusing = tracker(sources={"*": {"half_life": "1ms"}})
    fusing.push([say("s", {"A": 0.9}, 0)])
    assert [result.decision for result in fusing.advance(1e9)] == [None]


def test_an_expired_report_stops_a_push_too():
    fusing = tracker(ttl=10)
    with pytest.raises(InputError, match="past its ttl"):
        fusing.push([say("s", {"A": 0.5}, 100), say("t", {"A": 0.5}, 50)])
    assert fusing.get("e") is None


def test_receipts_go_when_their_window_has_passed():
    fusing = tracker(sources={"*": {"keep": "all"}})
    fusing.push([say("s", {"A": 0.01}, time, id=time) for time in range(100)])
    states = fusing._memory.states
    assert len(states["e"]) + sum(map(len, fusing._memory.pages.values())) > 3000
    assert fusing.advance(700) == []
    assert len(states["e"]) < 100
    assert not fusing._memory.pages
