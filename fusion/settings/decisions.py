"""What a config says about conflict, and about how evidence becomes a decision."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fusion.errors import InputError, show
from fusion.frame import Frame
from fusion.limits import Criterion, Measure, NormalRule, Transform, completion
from fusion.settings.strict import Share, Strict

Cost = Annotated[float, Field(ge=0, le=1e12, strict=True)]


class ConflictSettings(Strict):
    """When a result is contested or in conflict, and what then replaces the rule."""

    measure: Measure = "disagreement"
    warn: Share = 0.25
    limit: Share = 0.5
    veto: bool = True
    """Whether a win that rests on one source's near certainty is a conflict."""
    fallback: Literal[NormalRule, "abstain", "none"] | None = None

    @model_validator(mode="after")
    def _warn_comes_first(self) -> Self:
        if self.warn > self.limit and {"warn", "limit"} <= self.model_fields_set:
            raise InputError(f"warn = {self.warn} is above limit = {self.limit}; lower it")
        return self


class DecisionSettings(Strict):
    """How the fused evidence becomes a decision."""

    criterion: Criterion = "pignistic"
    margin: Share = 0.05
    min_belief: Share = 0.0
    hysteresis: Share = 0.0
    prior: dict[str, Share] | None = None
    probability: Transform | None = None
    """The default is "pignistic", or "plausibility" if costs act on a prior."""
    miss_cost: dict[str, Cost] | None = None
    """For a hypothesis, the cost of deciding any other when it is true. The default is 1."""
    costs: dict[str, dict[str, Cost]] | None = None
    """`costs[decided][true]`. One that is left out is the `miss_cost`, or 0 if it is no mistake."""

    @model_validator(mode="before")
    @classmethod
    def _costs_imply_their_criterion(cls, table: object) -> object:
        if isinstance(table, dict) and (table.get("costs"), table.get("miss_cost")) != (None, None):
            return {"criterion": "cost", **table}
        return table

    @model_validator(mode="after")
    def _costs_go_with_their_criterion(self) -> Self:
        if (self.criterion == "cost") != ((self.costs, self.miss_cost) != (None, None)):
            raise InputError(
                'criterion = "cost" and costs (or miss_cost) go together; give both, or neither'
            )
        return self

    @property
    def transform(self) -> Transform:
        """How the fused masses become probabilities."""
        needs_true_odds = self.prior is not None and self.criterion == "cost"
        return self.probability or ("plausibility" if needs_true_odds else "pignistic")

    def prior_on(self, frame: Frame) -> list[float]:
        """Each hypothesis's prior. Those that are not named share what is left of 1."""
        named = frame.by_index(self.prior or {}, "decision.prior")
        total = sum(named.values())
        others = len(frame) - len(named)
        prior = [named.get(h, (1 - total) / max(others, 1)) for h in range(len(frame))]
        divisor, _ = completion(total, names_whole=not others)
        if not divisor:
            raise InputError(f"decision.prior: the shares sum to {total:.6g}; scale them to 1")
        if min(prior) < 1e-12:
            name = frame.hypotheses[prior.index(min(prior))]
            raise InputError(
                f"decision.prior: nothing is left for {show(name)}, so no evidence could ever "
                "show it; give it a small share"
            )
        return prior

    def costs_on(self, frame: Frame) -> list[list[float]]:
        """The cost matrix in units of the cheapest mistake, so that `margin` fits any currency."""
        indexes = range(len(frame))
        rows = frame.by_index(self.costs or {}, "decision.costs")
        named = [frame.by_index(rows.get(row, {}), "decision.costs") for row in indexes]
        misses = frame.by_index(self.miss_cost or {}, "decision.miss_cost")
        costs = [
            [named[row].get(true, misses.get(true, 1.0) * (row != true)) for true in indexes]
            for row in indexes
        ]
        mistakes = (costs[row][true] for row in indexes for true in indexes if row != true)
        unit = min((cost for cost in mistakes if cost > 1e-12), default=1.0)
        return [[cost / unit for cost in row] for row in costs]
