"""Estimate how much work takes a worker one second, which is the size of its claims."""

from collections import defaultdict
from typing import Literal

from stimlab.service.jobs import shards
from stimlab.service.jobs.queue import Claim
from stimlab.service.options import ResolvedOptions

type Stage = Literal["scoring", "storing"]

_MIN_SECONDS = 0.01


class ThroughputEstimator:
    """Keeps a rate for each kind of job, since on a GPU they differ by orders of magnitude."""

    def __init__(self) -> None:
        self._rates = defaultdict[tuple[object, ...], dict[Stage, float]](
            lambda: {"scoring": shards.COST_PER_SECOND}
        )

    def get_cost_per_second(self, ensemble_hash: str, options: ResolvedOptions) -> float:
        """Return the rate of the slower stage, because the stages overlap."""
        return min(list(self._rates[_get_workload(ensemble_hash, options)].values()))

    def record_duration(self, claim: Claim, stage: Stage, seconds: float) -> None:
        rates = self._rates[_get_workload(claim.ensemble_hash, claim.options)]
        rate = claim.cost / max(seconds, _MIN_SECONDS)
        rates[stage] = (rates.get(stage, rate) + rate) / 2


def _get_workload(ensemble_hash: str, options: ResolvedOptions) -> tuple[object, ...]:
    return ensemble_hash, options.has_adaptation, options.top_k > 0, options.vectors
