"""Find the subset of items whose conditions have the most similar means.

Branch and bound is slow to find good subsets, because the relaxation of this problem usually has
an imbalance of zero. A tabu search therefore finds the first subset, and `scipy.optimize.milp`
either finds a better one or proves that there is none.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from stimlab.models.sequences import Bools, Floats, Ints

_MIN_IMPROVEMENT = 1e-4  # in tolerances; it must exceed the solver's feasibility tolerance
# Below this imbalance, in tolerances, a proof is not worth the whole time limit.
_NEGLIGIBLE_IMBALANCE = 0.01
_NEGLIGIBLE_NODE_LIMIT = 100
_MAX_SEARCH_STEPS = 1500
_SEARCH_STEPS_PER_ITEM = 10
_MAX_SWAP_CANDIDATES = 96  # on each side of a step
_MAX_TABU_STEPS = 8
_OPTIMAL_STATUS = 0
_INFEASIBLE_STATUS = 2


class Subset(NamedTuple):
    is_selected: Bools  # (items,)
    imbalance: float
    is_optimal: bool


@dataclass(frozen=True)
class SubsetProblem:
    # (conditions, variables, items), in tolerances, and 0 where an item is not in a condition.
    values: Floats
    group_indices: Ints  # (items,)
    count: int  # the number of items to select from each group

    def compute_imbalance(self, is_selected: Bools) -> float:
        """Return the largest difference between two conditions' means of any variable."""
        return float(np.ptp(self.values @ is_selected, axis=0).max() / self.count)


def optimize_subset(problem: SubsetProblem, time_limit: float, seed: int) -> Subset:
    deadline = time.monotonic() + time_limit
    is_selected = _search_swaps(problem, np.random.default_rng(seed), deadline)
    imbalance = problem.compute_imbalance(is_selected)
    subset = Subset(is_selected, imbalance, imbalance < _MIN_IMPROVEMENT or bool(is_selected.all()))
    remaining_seconds = deadline - time.monotonic()
    if subset.is_optimal or remaining_seconds <= 0:
        return subset
    return improve_subset(problem, subset, remaining_seconds)


def improve_subset(problem: SubsetProblem, subset: Subset, time_limit: float) -> Subset:
    """Return the best subset that the solver finds, or `subset` if it finds none better.

    The unknowns are a binary for each item, a lower bound on the conditions' sums for each
    variable, and the spread: how far any sum is above its lower bound.
    """
    condition_count, variable_count, item_count = problem.values.shape
    row_count = condition_count * variable_count
    sums = problem.values.reshape(row_count, item_count)
    lower_bounds = -np.tile(np.eye(variable_count), (condition_count, 1))
    spread = np.ones((row_count, 1))
    column_count = item_count + variable_count + 1
    memberships = sparse.coo_array(
        (np.ones(item_count), (problem.group_indices, np.arange(item_count))),
        shape=(problem.group_indices.max() + 1, column_count),
    )
    max_spread = (subset.imbalance - _MIN_IMPROVEMENT) * problem.count
    unbounded = np.full(variable_count, np.inf)
    options = {"time_limit": time_limit, "mip_rel_gap": 0, "presolve": False}
    if subset.imbalance < _NEGLIGIBLE_IMBALANCE:
        options["node_limit"] = _NEGLIGIBLE_NODE_LIMIT
    result = milp(
        c=np.r_[np.zeros(column_count - 1), 1],
        integrality=np.arange(column_count) < item_count,
        bounds=Bounds(
            np.r_[np.zeros(item_count), -unbounded, 0],
            np.r_[np.ones(item_count), unbounded, max_spread],
        ),
        constraints=[
            LinearConstraint(np.hstack([sums, lower_bounds, 0 * spread]), lb=0),
            LinearConstraint(np.hstack([sums, lower_bounds, -spread]), ub=0),
            LinearConstraint(memberships, problem.count, problem.count),
        ],
        options=options,
    )
    if result.x is None:
        return subset._replace(is_optimal=result.status == _INFEASIBLE_STATUS)
    is_selected = result.x[:item_count] > 0.5
    imbalance = problem.compute_imbalance(is_selected)
    return Subset(is_selected, imbalance, result.status == _OPTIMAL_STATUS)


def _search_swaps(problem: SubsetProblem, random: np.random.Generator, deadline: float) -> Bools:
    """Repeatedly make the best swap of two items that were not swapped recently."""
    values = problem.values
    groups = [np.flatnonzero(problem.group_indices == g) for g in np.unique(problem.group_indices)]
    is_selected = np.zeros(len(problem.group_indices), bool)
    for group in groups:
        is_selected[random.choice(group, problem.count, replace=False)] = True
    best_selection = is_selected.copy()
    best_imbalance = problem.compute_imbalance(is_selected)
    tabu_until = np.zeros(len(is_selected), int)
    sums = values @ is_selected
    for step in range(min(_MAX_SEARCH_STEPS, _SEARCH_STEPS_PER_ITEM * len(is_selected))):
        if best_imbalance < _MIN_IMPROVEMENT or time.monotonic() > deadline:
            break
        group = groups[step % len(groups)]
        candidates = random.permutation(group[tabu_until[group] <= step])
        removable = candidates[is_selected[candidates]][:_MAX_SWAP_CANDIDATES]
        addable = candidates[~is_selected[candidates]][:_MAX_SWAP_CANDIDATES]
        if not (len(removable) and len(addable)):
            continue
        reduced_sums = sums[:, :, None] - values.take(removable, axis=2)
        new_sums = reduced_sums[:, :, :, None] + values.take(addable, axis=2)[:, :, None, :]
        spreads = np.ptp(new_sums, axis=0)  # (variables, removable, addable)
        # Unlike the maximum, the sum of squares rewards progress in every variable.
        row, column = divmod(int(np.square(spreads).sum(0).argmin()), len(addable))
        swapped = [removable[row], addable[column]]
        is_selected[swapped] = False, True
        tabu_until[swapped] = step + random.integers(2, _MAX_TABU_STEPS, 2)
        sums = new_sums[:, :, row, column]
        imbalance = spreads[:, row, column].max() / problem.count
        if imbalance < best_imbalance:
            best_selection = is_selected.copy()
            best_imbalance = imbalance
    return best_selection
