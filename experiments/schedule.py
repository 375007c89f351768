"""The experiments as units of work: one experiment on one split of one data set."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

import polars as pl

import concilia as cc
from experiments import aggregation, classes, effects, minority, models, pairwise, robustness, shift
from experiments.estimators import Estimators
from experiments.store import stored_table
from experiments.tasks import TASKS, load_split
from experiments.trials import STUDIES, load_trial

# Each module has `run`, which yields the rows of one unit, and `report`, which takes them all.
EXPERIMENTS = {
    pairwise: TASKS,
    aggregation: TASKS,
    robustness: TASKS,
    minority: minority.TASKS,
    classes: TASKS,
    effects: effects.STUDIES,
    shift: shift.STUDIES,
}


@dataclass(frozen=True)
class Schedule:
    data: Path
    out: Path
    cache: Path
    training_rows: int
    tasks: Sequence[str] = (*TASKS, *STUDIES)

    def sources(self) -> list[Path]:
        names = {STUDIES[task][0] if task in STUDIES else task for task in self.tasks}
        return [self.data / f"{name}.parquet" for name in sorted(names)]

    def train(self, seed: int) -> None:
        """Fill the cache with all that one repeat will ask for."""
        for task in self.tasks:
            split = self._load(task, seed)
            if task in TASKS:
                list(models.pairs(split, self.cache))
                models.model_set(split, self.cache)
                continue
            estimators = Estimators(split, self.cache)
            estimators.evidence()
            for experiment in (effects, shift):
                if task in EXPERIMENTS[experiment]:
                    list(experiment.candidates(estimators))

    def repeat(self, seed: int) -> None:
        """Run every experiment once."""
        for experiment in EXPERIMENTS:
            self._runs(experiment, [seed])

    def report(self, repeats: int) -> None:
        for experiment in EXPERIMENTS:
            if units := self._runs(experiment, range(repeats)):
                runs = pl.concat(units, how="vertical_relaxed")
                runs.write_csv(self.out / "runs" / f"{_name(experiment)}.csv")
                experiment.report(runs, self.out)

    def _runs(self, experiment: ModuleType, seeds: Sequence[int]) -> list[pl.DataFrame]:
        folder = self.out / "runs" / f"rows-{self.training_rows}" / _name(experiment)
        units = [
            stored_table(
                folder / f"{task}-{seed}.parquet", partial(self._run, experiment, task, seed)
            )
            for seed in seeds
            for task in EXPERIMENTS[experiment]
            if task in self.tasks
        ]
        return [unit for unit in units if not unit.is_empty()]

    def _run(self, experiment: ModuleType, task: str, seed: int) -> pl.DataFrame:
        # A rare level, such as a race with a dozen rows, may be met first among the test rows.
        with warnings.catch_warnings(action="ignore", category=cc.DataWarning):
            rows = experiment.run(self._load(task, seed), self.cache)
            return pl.DataFrame([{"task": task, "seed": seed} | row for row in rows])

    def _load(self, task: str, seed: int):
        load = load_split if task in TASKS else load_trial
        return load(self.data, task, seed, self.training_rows)


def _name(experiment: ModuleType) -> str:
    return experiment.__name__.rpartition(".")[2]
