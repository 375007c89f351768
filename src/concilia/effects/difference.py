"""Algorithm 2: Algorithm 1's loop, with each side judged by its difference in mean outcomes."""

from functools import partial

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.engine.passes import Blocks
from concilia.errors import InputError
from concilia.model.steps.pair import Match
from concilia.reconcile.pairwise.match import DisputedRows, Rules, reconcile_pair

_MOST_ROUNDS = 2_000
_INSTEAD = 'Use the method "consensus" or "pairwise", with a propensity.'


def reconcile_by_differences(blocks: Blocks, rules: Rules) -> Match:
    """Departure: no loss need fall, so the paper's loop may never end. This one raises."""
    seen: set[bytes] = set()

    def errors_of(disputed: DisputedRows) -> Floats:
        sums = disputed.sum(partial(_sum_sides, rules.gap))
        weight, outcome, estimates = sums[:, :2], sums[:, 2:4], sums[:, 4:]
        filled = weight.all(axis=1)
        # A small side with one arm is passed over: the other side then holds at least α/2.
        if (weight[~filled].sum(axis=1) >= rules.alpha / 2 * rules.weight).any():
            raise InputError(
                "A region of disagreement holds only one arm, treated or control, so it has no "
                f"difference in means. {_INSTEAD}"
            )
        errors = np.zeros((2, 2))
        control, treated = (outcome[filled] / weight[filled]).T
        errors[filled] = (treated - control - estimates[filled].T / weight[filled].sum(axis=1)).T
        state = np.r_[weight / rules.weight, errors / rules.scale].round(9) + 0.0
        if state.tobytes() in seen or len(seen) == _MOST_ROUNDS:
            raise InputError(
                f"The patches go round in a cycle, unsettled after {len(seen)} rounds: the share "
                f"of the treated differs from region to region. {_INSTEAD}"
            )
        seen.add(state.tobytes())
        return errors

    return reconcile_pair(blocks, rules, errors_of)


def _sum_sides(gap: float, block: Block) -> Floats:
    """For each side: the weight of each arm, its outcomes, and each model's estimates."""
    first, second = block.score(0), block.score(1)
    treatment, outcome = block.extra("treatment"), block.extra("outcome")
    sides = np.array([first - second > gap, second - first > gap]) * block.weights()
    arms = [1 - treatment, treatment]
    return sides @ np.array([*arms, arms[0] * outcome, arms[1] * outcome, first, second]).T
