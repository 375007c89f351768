"""Measure and settle the disagreement between equally good models.

Names load on first use, so that importing the package costs almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concilia.consistency.curves.calibrator import Multicalibrator as Multicalibrator
    from concilia.consistency.means.calibrator import GroupMeanCalibrator as GroupMeanCalibrator
    from concilia.consistency.quantiles.calibrator import (
        GroupQuantileCalibrator as GroupQuantileCalibrator,
    )
    from concilia.consistency.quantiles.intervals import GroupIntervals as GroupIntervals
    from concilia.effects.reconciler import CateReconciler as CateReconciler
    from concilia.ensemble import ReconciledClassifier as ReconciledClassifier
    from concilia.ensemble import ReconciledRegressor as ReconciledRegressor
    from concilia.errors import DataWarning as DataWarning
    from concilia.errors import InputError as InputError
    from concilia.errors import NotFittedError as NotFittedError
    from concilia.loading import load as load
    from concilia.measure.audit import audit as audit
    from concilia.measure.multiplicity import multiplicity as multiplicity
    from concilia.reconcile.aggregation import aggregate as aggregate
    from concilia.reconcile.consensus.estimator import Consensus as Consensus
    from concilia.reconcile.pairwise.model_class import ClassReconciler as ClassReconciler
    from concilia.reconcile.pairwise.reconciler import Reconciler as Reconciler
    from concilia.reconcile.selection import select_models as select_models

__version__ = "0.1.0"

_HOMES = {
    "CateReconciler": "effects.reconciler",
    "ClassReconciler": "reconcile.pairwise.model_class",
    "Consensus": "reconcile.consensus.estimator",
    "DataWarning": "errors",
    "GroupIntervals": "consistency.quantiles.intervals",
    "GroupMeanCalibrator": "consistency.means.calibrator",
    "GroupQuantileCalibrator": "consistency.quantiles.calibrator",
    "InputError": "errors",
    "Multicalibrator": "consistency.curves.calibrator",
    "NotFittedError": "errors",
    "ReconciledClassifier": "ensemble",
    "ReconciledRegressor": "ensemble",
    "Reconciler": "reconcile.pairwise.reconciler",
    "aggregate": "reconcile.aggregation",
    "audit": "measure.audit",
    "load": "loading",
    "multiplicity": "measure.multiplicity",
    "select_models": "reconcile.selection",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'concilia' has no attribute {name!r}")
        return getattr(import_module(f"concilia.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
