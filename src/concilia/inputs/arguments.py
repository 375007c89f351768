"""A guard for the one positional argument that two conventions would read differently."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from concilia.engine.block import Block
from concilia.errors import InputError
from concilia.groups.factors import factorize
from concilia.inputs.columns import columns_of
from concilia.inputs.table import bind

Fit = TypeVar("Fit", bound=Callable[..., Any])


def refusing_weights_as_groups(fit: Fit) -> Fit:
    """For `fit(scores, y, groups)`, where scikit-learn's users would put the weights third."""

    @wraps(fit)
    def checked(self: Any, *positional: Any, **named: Any) -> Any:
        if len(positional) == 3 and "sample_weight" not in named and _may_be_weights(*positional):
            raise InputError(
                "The third argument is one column of numbers, which may be groups or weights. "
                "Pass it by name: groups=... or sample_weight=..."
            )
        return fit(self, *positional, **named)

    return cast(Fit, checked)


def _may_be_weights(scores: Any, labels: Any, third: Any) -> bool:
    if third is None or not (isinstance(third, str) or _is_one_vector(third)):
        return False
    table = bind(scores, labels, groups=third)
    named_in_a_list = isinstance(third, list | tuple) and third[0] in table.roles.attributes
    return not named_in_a_list and not table.blocks.sum(_holds_text)


def _is_one_vector(value: Any) -> bool:
    return columns_of(value, "group").alone


def _holds_text(block: Block) -> bool:
    return isinstance(factorize(block.attributes[0]).values, list)
