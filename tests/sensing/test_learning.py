"""`learn` must help where it can, and cost next to nothing where it cannot."""

import random

import pytest

from benchmarks.learning import compare
from benchmarks.streams import ORDERS, PANELS, Scene
from fusion.report import Report
from tests.sensing.scenes import ROOM, tracker

ACCURACIES = {"expert": 0.95, "good": 0.85, "fair": 0.8, "coin-1": 0.5, "coin-2": 0.5, "liar": 0.15}


def crowd(entities, accuracies, first=0):
    """Each entity's truth, and each source's answer about it."""
    draw = random.Random(first)
    truths = {str(entity): draw.randrange(2) for entity in range(first, first + entities)}
    return truths, [
        Report(entity=entity, source=source, mass={ROOM[truth ^ (draw.random() > right)]: 0.7})
        for entity, truth in truths.items()
        for source, right in accuracies.items()
    ]


def accuracy(frame, truths, reports):
    decisions = {result.entity: result.decision for result in frame.push(reports)}
    return sum(decisions[entity] == ROOM[truth] for entity, truth in truths.items()) / len(truths)


def trust(frame):
    return {source.source: source.trust for source in frame.sources()}


def test_learning_finds_whom_to_trust_without_labels():
    truths, reports = crowd(600, ACCURACIES)
    random.Random(0).shuffle(reports)
    learner = tracker(ROOM, learn=True)
    assert accuracy(learner, truths, reports) > 0.93
    assert accuracy(tracker(ROOM), truths, reports) < 0.75
    health = {source.source: source for source in learner.sources()}
    assert health["expert"].trust > 0.8 > 0.6 > health["coin-1"].trust > health["liar"].trust
    assert learner.sources()[0].source == "liar"
    assert health["liar"].dissent > 0.5 > health["coin-1"].dissent > health["expert"].dissent
    assert health["liar"].reports == 600


def test_learning_forgets_so_a_source_that_goes_bad_loses_its_trust():
    learner, sound = tracker(ROOM, learn=True), dict.fromkeys("abcd", 0.9)
    learner.push(crowd(4000, sound)[1])
    before = trust(learner)["a"]
    learner.push(crowd(4000, sound | {"a": 0.5}, first=4000)[1])
    assert before > 0.85
    assert trust(learner)["a"] < 0.6  # remembering all would give 0.7


@pytest.mark.parametrize("order", ORDERS)
def test_learning_costs_at_most_a_point(order):
    for seed, panel in enumerate(PANELS, 100 * ORDERS.index(order)):
        alarms, classes = [(0.5, 2), (0.02, 2), (0.2, 3), (0.005, 2), (0.1, 2)][seed % 5]
        on, off = compare(scene := Scene(panel, alarms, order, classes, entities=800), seed)
        assert on.accuracy >= off.accuracy - 1, scene
        assert not on.balanced < off.balanced - 1, scene  # NaN if there are few alarms


@pytest.mark.parametrize("order", ["entity", "values", "shuffled"])
def test_learning_ends_false_alarms_and_still_finds_the_true_ones(order):
    on, off = compare(Scene("3, 20, 30, 50, 90%", 0.02, order, entities=5000), seed=0)
    assert on.accuracy > 93 > 80 > off.accuracy
    assert on.recall > 85 > off.recall


@pytest.mark.parametrize("classes", [2, 4])
def test_a_stuck_source_that_reports_first_does_not_become_the_truth(classes):
    for seed in (3, 4):
        on, off = compare(Scene("1 stuck of 5", 0.5, "source", classes, entities=1000), seed)
        assert on.accuracy >= off.accuracy - 1


def test_a_stuck_source_is_not_taken_for_a_one_sided_one():
    frame = tracker(ROOM, learn=True)
    for room in range(300):
        frame.push(votes(room, **dict.fromkeys("abc", ROOM[room % 2]), stuck="occupied"))
    result = frame.push(votes("it", a="empty", stuck="occupied"))[-1]
    assert (result.decision, result.status) == ("empty", "ok")


def test_sources_that_say_one_label_or_nothing_count_as_they_are_sent():
    rows = [("occupied", "ab"), ("empty", "cd"), ("occupied", "a"), ("empty", "c")] * 200
    reports = [
        Report(entity=entity, values=dict.fromkeys(sources, label))
        for entity, (label, sources) in enumerate(rows)
    ]
    results = tracker(ROOM, {"*": {"model": "label"}}, learn=True).push(reports)
    assert [result.decision for result in results] == [label for label, _ in rows]


def votes(entity, **labels):
    return [Report(entity=entity, source=s, mass={label: 0.7}) for s, label in labels.items()]


def mostly_empty(**settings):
    """A frame that has seen four good sources on 500 rooms, one in 20 of them occupied."""
    frame, draw = tracker(ROOM, learn=True, **settings), random.Random(0)
    frame.push(
        [
            report
            for room in range(500)
            for report in votes(
                room, **{name: ROOM[(room % 20 == 0) ^ (draw.random() < 0.1)] for name in "abcd"}
            )
        ]
    )
    return frame


def test_the_learned_prior_settles_a_tie_and_never_outvotes_an_alarm():
    frame = mostly_empty()
    tie = frame.push(votes("tie", a="occupied", b="empty"))[-1]
    assert tie.probability["empty"] > 0.85
    assert frame.push(votes("alarm", a="occupied"))[-1].decision == "occupied"
    for result in (frame.get("tie"), frame.explain("tie").result):
        assert (result.probability, result.status) == (tie.probability, tie.status)


def test_a_given_prior_takes_the_place_of_the_learned_one():
    def odds(share):
        frame = mostly_empty(decision={"prior": {"occupied": share}})
        result = frame.push(votes("it", a="empty", b="empty"))[-1]
        return result.plausibility["occupied"] / result.plausibility["empty"]

    assert odds(0.05) == pytest.approx(odds(0.5) / 19, rel=0.01)
    learned = mostly_empty().push(votes("it", a="empty", b="empty"))[-1].plausibility
    assert learned["occupied"] / learned["empty"] == pytest.approx(odds(0.05), rel=0.5)


def test_withdrawals_do_not_weaken_a_source():
    def belief(withdrawals):
        frame = mostly_empty()
        frame.push([Report(entity=f"w{n}", source="new", mass={}) for n in range(withdrawals)])
        frame.push(votes("strong", new="empty"))
        weak = Report(entity="weak", source="new", mass={"empty": 0.1})
        return frame.push([*votes("weak", a="occupied"), weak])[-1].belief

    assert belief(50) == belief(0)


@pytest.mark.parametrize("mass", [{"*": 1}, {"empty": 0.3, "occupied": 0.3}])
def test_a_report_that_favours_nothing_gives_what_it_gives_without_learning(mass):
    reports = [Report(entity="it", source="a", mass=mass)]
    assert tracker(ROOM, learn=True).push(reports) == tracker(ROOM).push(reports)
