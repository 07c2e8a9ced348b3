"""The record in which an entity's inputs are judged: the settings, and what was found."""

from fusion.kernels.rules.workspace import Workspace
from fusion.kernels.runtime.record import Address, Array, Bits, Record, array
from fusion.kernels.runtime.wide import WideNumber
from fusion.limits import MAX_HYPOTHESES, MAX_INPUTS, MAX_POLICIES


class RuleAttempt(Record):
    """A rule to try. A list of them ends at the address 0."""

    kernel: Address
    name: int  # an index of RULES_USED


class ConflictPolicy(Record):
    """`ConflictSettings`, field for field."""

    measure: int  # an index of MEASURES
    warn: float
    limit: float
    veto: bool
    fallback: Array[RuleAttempt] = array(4)  # the frame's own rule if it has no fallback


class DecisionPolicy(Record):
    """`DecisionSettings`, field for field."""

    criterion: int  # an index of CRITERIA
    margin: float
    min_belief: float
    hysteresis: float
    follows_plausibility: bool  # probability = "plausibility"
    prior: Array[float] = array(MAX_HYPOTHESES)  # zeros if there is none
    costs: Array[float] = array(MAX_HYPOTHESES, MAX_HYPOTHESES)  # [decided, true]


class DisagreementScratch(Record):
    """The working memory of `disagreement.py`. A favourite is what some term ranks first."""

    contours: Array[float] = array(MAX_INPUTS * MAX_HYPOTHESES)
    least_contours: Array[float] = array(MAX_INPUTS)  # of each term, over the favourites
    # To find a veto: each hypothesis's product of contours, each raised to at least a floor. It is
    # carried into a wide number now and then, before it could underflow.
    products: Array[float] = array(MAX_HYPOTHESES)
    wide_products: Array[WideNumber] = array(MAX_HYPOTHESES)


class GroupScratch(Record):
    """The working memory of `groups.py`, indexed by group."""

    sizes: Array[int] = array(MAX_POLICIES)
    first_inputs: Array[int] = array(MAX_POLICIES)


class Findings(Record):
    """The values of `fusion.result.Assessment`, each under its name there.

    Results and verdicts are written from these by name. The fused masses stay in the workspace.
    """

    decision: int  # a hypothesis, or NONE
    status: int
    rule: int
    conflict: float
    disagreement: float
    suspect: int  # one of `Judge.sources`, or NONE
    sources: int
    belief: Array[float] = array(MAX_HYPOTHESES)
    plausibility: Array[float] = array(MAX_HYPOTHESES)
    probability: Array[float] = array(MAX_HYPOTHESES)
    candidates: Bits
    approximate: bool


class Judge(Record):
    """All that `judge.judge_inputs` reads and writes."""

    # The frame's settings.
    rule: Array[RuleAttempt] = array(4)  # the rule, then those to try if it is too complex
    conflict: ConflictPolicy
    decision: DecisionPolicy
    merge_groups: Address  # 0 if the frame has no groups

    # What the caller gives, besides the inputs in the workspace.
    previous: int  # the decision in force, for hysteresis, or NONE
    # For each input, a number that stands for its source. A source's inputs are next to each other.
    sources: Array[int] = array(MAX_INPUTS)
    groups: Array[int] = array(MAX_INPUTS)  # of each input; 0 for none

    findings: Findings

    # Working memory.
    work: Workspace
    disagreement: DisagreementScratch
    grouping: GroupScratch
    utilities: Array[float] = array(MAX_HYPOTHESES)  # each decision's expected cost, negated
