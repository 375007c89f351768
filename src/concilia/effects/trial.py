"""From the user's columns to a table that has the treatment and all three nuisance values."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from concilia.effects.covariates import encode
from concilia.engine.block import Block
from concilia.engine.kernels import Floats, summing_kernel
from concilia.errors import DataWarning, InputError, listing
from concilia.inputs.columns import Columns
from concilia.inputs.dataset import check
from concilia.inputs.labels import check_classes, decode
from concilia.inputs.refusals import bad_rows
from concilia.inputs.survey import as_numbers, in_numbers, numeric_names
from concilia.inputs.table import Table

NUISANCES = ("propensity", "mu0", "mu1")


@dataclass(frozen=True)
class CrossFitting:
    covariates: Columns | None
    propensity_model: Any
    outcome_model: Any
    folds: int
    seed: int


def decoded(table: Table, pos_label: Any, treated: Any) -> Table:
    """The table with a binary outcome and the treatment as 0 and 1."""
    roles = table.roles
    name = roles.extras["treatment"]
    if not table.blocks.resident:  # Several short passes follow.
        table = replace(table, blocks=table.blocks.stored())
    arms = sorted(set(table.blocks.sum(lambda b: decode(b.raw_extras["treatment"])[1]) or ()))
    if treated is None and len(arms) == 2 and "control" in arms:
        treated = arms[1 - arms.index("control")]
    try:
        found = table.blocks.sum(lambda b: decode(b.raw_extras["treatment"], treated)[1])
        check_classes(name, found or (), treated)
    except InputError:
        raise InputError(
            f"The treatment {name!r} holds {listing(sorted(set(found)))}. It must have two values: "
            "0/1, yes/no, or any two if `treated` names one of them."
        ) from None

    def with_arms(block: Block) -> Block:
        treatment = decode(block.raw_extras["treatment"], treated)[0]
        return block.replace(raw_extras=block.raw_extras | {"treatment": treatment})

    table = replace(table, blocks=table.blocks.map(with_arms))
    check(table, models=(2, None), target="difference", pos_label=pos_label)
    _require(table, "treatment", lambda t: (t != 0) & (t != 1), "non-binary", pos_label)
    if "propensity" in roles.extras:
        _require(table, "propensity", lambda e: (e < 0) | (e > 1), "out-of-range", pos_label)
    return in_numbers(table, pos_label)


def with_extras(table: Table, values: Mapping[str, float | Floats]) -> Table:
    """The table with more columns, each a constant or a value for every row."""

    def extended(block: Block) -> Block:
        rows = slice(block.start, block.start + block.rows)
        extras = {
            name: value[rows]
            if isinstance(value, np.ndarray)
            else np.broadcast_to(value, block.rows)
            for name, value in values.items()
        }
        return block.replace(raw_extras=block.raw_extras | extras)

    roles = replace(table.roles, extras=table.roles.extras | {name: name for name in values})
    return replace(table, roles=roles, blocks=table.blocks.map(extended))


def treated_share(table: Table) -> float:
    control, treated = table.blocks.sum(_arm_totals)[0]
    if not (control and treated):
        raise InputError(
            f"There is no overlap: {'no' if control else 'every'} row is treated, "
            "so no effect can be estimated."
        )
    return float(treated / (control + treated))


def with_known_propensity(table: Table, chance: float) -> Table:
    treated_share(table)
    rows, treated = table.blocks.sum(lambda block: (block.rows, block.extra("treatment").sum()))
    if abs(treated - chance * rows) > 6 * (chance * (1 - chance) * rows) ** 0.5 + 1:
        message = f"The propensity is given as {chance:g}, but {treated / rows:.0%} were treated."
        if table.covariates is None and "mu0" not in table.roles.extras:
            raise InputError(message)
        # Good outcome models make up for a wrong propensity.
        warnings.warn(message, DataWarning, stacklevel=4)
    return with_extras(table, {"propensity": chance})


def with_nuisances(table: Table, fitting: CrossFitting) -> Table:
    """Add whichever of the propensity and the two outcome predictions the table lacks."""
    treated_share(table)
    missing = [name for name in NUISANCES if name not in table.roles.extras]
    if not missing:
        return table
    if fitting.covariates is None and "propensity" not in missing:
        # A known propensity is enough; each arm's mean as its outcome model only lowers the noise.
        weight, total = table.blocks.sum(_arm_totals)
        return with_extras(table, dict(zip(missing, (total / weight).tolist(), strict=True)))
    return with_extras(table, _cross_fit(table, missing, fitting))


def _cross_fit(table: Table, missing: list[str], fitting: CrossFitting) -> dict[str, Floats]:
    from concilia.effects import nuisance

    covariates = fitting.covariates
    if table.rows is None:
        raise InputError(
            "Fitting nuisance models needs the rows in memory. For a larger input, give the "
            "`propensity` too."
        )
    blocks = table.blocks.sum(lambda block: [block])
    outcome = np.concatenate([block.labels() for block in blocks])
    treatment = np.concatenate([block.extra("treatment") for block in blocks])
    counted = np.concatenate([block.weights() > 0 for block in blocks])
    arms = [counted & (treatment == arm) for arm in (0, 1)]
    if covariates is None:
        # If the given outcome predictions are right, they carry all of the confounding.
        given = [np.concatenate([b.extra(name) for b in blocks]) for name in NUISANCES[1:]]
        covariates = Columns(NUISANCES[1:], given, named=True)
    outcome_models = nuisance.outcome_models(fitting.outcome_model)
    targets = {
        "propensity": nuisance.Target(
            treatment, counted, nuisance.propensity_models(fitting.propensity_model)
        ),
        "mu0": nuisance.Target(outcome, arms[0], outcome_models),
        "mu1": nuisance.Target(outcome, arms[1], outcome_models),
    }
    return nuisance.cross_fit(
        encode(covariates, table.rows),
        {name: targets[name] for name in missing},
        nuisance.assign_folds(arms, fitting.folds, fitting.seed),
        fitting.seed,
    )


def _arm_totals(block: Block) -> Floats:
    """Each arm's weight, and its weighted outcomes."""
    return np.array(_add_by_arm(block.extra("treatment"), block.labels(), block.weights()))


@summing_kernel
def _add_by_arm(
    treatment: Floats, outcome: Floats, weights: Floats
) -> tuple[tuple[float, float], ...]:
    control = treated = control_outcome = treated_outcome = 0.0
    for row in range(len(outcome)):
        with_it = weights[row] * treatment[row]
        without = weights[row] - with_it
        control, treated = control + without, treated + with_it
        control_outcome += without * outcome[row]
        treated_outcome += with_it * outcome[row]
    return (control, treated), (control_outcome, treated_outcome)


def _require(table: Table, role: str, is_bad: Any, what: str, pos_label: Any) -> None:
    roles = table.roles

    def count(block: Block) -> int:
        return int(is_bad(as_numbers(roles, pos_label, block)[0].extra(role)).sum())

    if table.blocks.sum(count):
        extras = list(table.roles.extras)
        column = len(numeric_names(table.roles)) - len(extras) + extras.index(role)
        rule = "be 0 or 1, unless `treated` is given" if role == "treatment" else ""
        raise InputError(
            f"{bad_rows(table, column, is_bad, what, pos_label)} "
            f"The {role} must {rule or 'be a probability'}."
        )
