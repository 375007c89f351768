"""What each default does to a true model: python -m benchmarks.true_models [RUNS]"""

import sys
import warnings

import numpy as np

import concilia as cc
from benchmarks.timing import show
from tests.references.outcomes import OUTCOMES, effect_on_a_true_model, sample


def false_alarms(name, grouped, random, runs):
    flags = []
    for _ in range(runs):
        rows = sample(name, random)
        groups = rows.groups if grouped else None
        flags.append(bool(cc.audit(rows.truth, rows.y, groups, exposure=rows.exposure).flagged))
    return 100 * np.mean(flags)


def main(runs="400"):
    warnings.simplefilter("ignore", cc.DataWarning)
    table = []
    for seed, name in enumerate(OUTCOMES):
        for grouped in (False, True):
            row, random = (
                {"labels": name, "groups": grouped},
                np.random.default_rng([seed, grouped]),
            )
            for kind in (cc.GroupMeanCalibrator, cc.Multicalibrator, cc.Consensus):
                found = [
                    effect_on_a_true_model(name, kind, grouped, random) for _ in range(int(runs))
                ]
                moved, loss = 100 * np.mean(found, axis=0)
                row[kind.__name__] = f"{moved:.1f}; {loss:+.3f}"
            table.append(row | {"audit": false_alarms(name, grouped, random, int(runs))})
    show("Runs in which a row moves by 5%; mean rise in the loss; runs with a flag. In %", table)


if __name__ == "__main__":
    main(*sys.argv[1:])
