"""Measure and settle the disagreement between equally good models.

Names load on first use, so that importing the package costs almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concilia.consistency.intervals import GroupIntervals as GroupIntervals
    from concilia.consistency.means import GroupMeanCalibrator as GroupMeanCalibrator
    from concilia.consistency.multicalibration import Multicalibrator as Multicalibrator
    from concilia.consistency.quantiles import GroupQuantileCalibrator as GroupQuantileCalibrator
    from concilia.effects.reconciler import CateReconciler as CateReconciler
    from concilia.ensemble import ReconciledClassifier as ReconciledClassifier
    from concilia.ensemble import ReconciledRegressor as ReconciledRegressor
    from concilia.errors import DataWarning as DataWarning
    from concilia.errors import InputError as InputError
    from concilia.errors import NotFittedError as NotFittedError
    from concilia.measure.audit import audit as audit
    from concilia.measure.multiplicity import multiplicity as multiplicity
    from concilia.reconcile.aggregation import aggregate as aggregate
    from concilia.reconcile.consensus import Consensus as Consensus
    from concilia.reconcile.model_class import ClassReconciler as ClassReconciler
    from concilia.reconcile.selection import select_models as select_models
    from concilia.reconcile.sequential import Reconciler as Reconciler
    from concilia.storage import load as load

__version__ = "0.1.0"

_HOMES = {
    "CateReconciler": "effects.reconciler",
    "ClassReconciler": "reconcile.model_class",
    "Consensus": "reconcile.consensus",
    "DataWarning": "errors",
    "GroupIntervals": "consistency.intervals",
    "GroupMeanCalibrator": "consistency.means",
    "GroupQuantileCalibrator": "consistency.quantiles",
    "InputError": "errors",
    "Multicalibrator": "consistency.multicalibration",
    "NotFittedError": "errors",
    "ReconciledClassifier": "ensemble",
    "ReconciledRegressor": "ensemble",
    "Reconciler": "reconcile.sequential",
    "aggregate": "reconcile.aggregation",
    "audit": "measure.audit",
    "load": "storage",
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
