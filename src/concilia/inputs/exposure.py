"""From totals over an exposure to rates, each weighted by its exposure."""

from dataclasses import replace

import numpy as np

from concilia.engine.block import SAMPLING_WEIGHT, Block
from concilia.inputs.table import EXPOSURE, Table


def has_exposure(table: Table) -> bool:
    """Whether an exposure was given, before or after `in_rates`."""
    return EXPOSURE in table.roles.extras or SAMPLING_WEIGHT in table.roles.extras


def in_rates(table: Table) -> Table:
    """A checked table in numbers, with its exposure moved into the labels and the weights."""
    roles = table.roles
    if EXPOSURE not in roles.extras:
        return table
    extras = dict(roles.extras)
    name = extras.pop(EXPOSURE)
    roles = replace(roles, weight=roles.weight or name, extras=extras | {SAMPLING_WEIGHT: name})
    return replace(table, roles=roles, blocks=table.blocks.map(_as_rates))


def _as_rates(block: Block) -> Block:
    exposure, weights, extras = block.extra(EXPOSURE), block.weights(), dict(block.raw_extras)
    del extras[EXPOSURE]
    rates = np.divide(block.labels(), exposure, out=np.zeros(block.rows), where=exposure > 0)
    return block.replace(
        raw_labels=rates,
        raw_weights=weights * exposure,
        raw_extras=extras | {SAMPLING_WEIGHT: weights},
    )
