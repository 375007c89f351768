"""Audits of a model before and after a fit, on the same held-out rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from concilia.inputs.table import Table
from concilia.measure.audit import Audit, audit_of


class BeforeAndAfter(NamedTuple):
    before: Audit
    after: Audit


@dataclass(frozen=True)
class GroupAudits:
    errors: BeforeAndAfter | None  # None without group columns.
    calibration: BeforeAndAfter | None  # None for a quantile or an interval.


def audit_both(before: Table, after: Table, **settings: Any) -> GroupAudits:
    def both(**more: Any) -> BeforeAndAfter:
        return BeforeAndAfter(*(audit_of(table, **settings, **more) for table in (before, after)))

    of_a_mean = "quantile" not in settings and "coverage" not in settings
    return GroupAudits(
        both() if before.roles.attributes else None, both(calibration=True) if of_a_mean else None
    )
