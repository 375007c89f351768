"""A fitted model: the columns that it reads, a list of steps, and a record of the fit."""

from functools import cached_property
from typing import Generic, TypeVar

import polars as pl
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.schema import Inputs
from concilia.inputs.table import PREDICTION
from concilia.model.steps import AnyStep, PairPatches
from concilia.model.steps.base import Move, Source, Step, Workspace, run

Record = TypeVar("Record")
Kind = TypeVar("Kind", bound=Step)


class Model(Struct, Generic[Record], frozen=True, dict=True):
    """Plain data, saved as it is. The `record` is what the estimator's tables need beside steps."""

    inputs: Inputs
    steps: tuple[AnyStep, ...]
    record: Record
    outputs: tuple[str, ...] = (PREDICTION,)

    def __post_init__(self) -> None:
        known: set[Source] = set(range(len(self.inputs.models)))
        for step in self.steps:
            if not known.issuperset(step.reads):
                raise ValueError("a step reads a column that does not exist")
            step.check(self.inputs)
            known.update(step.writes)
        if not self.outputs or len(known.intersection(self.outputs)) < len(self.outputs):
            raise ValueError("the outputs do not match the steps")

    def steps_of(self, kind: type[Kind]) -> list[Kind]:
        return [step for step in self.steps if isinstance(step, kind)]

    @cached_property
    def checks_scores(self) -> bool:
        """Whether `fill` takes any scores, and finds out by itself if all are within the bounds."""
        read = {source for step in self.steps for source in step.reads}
        only_pairs = len(self.steps_of(PairPatches)) == len(self.steps)
        return only_pairs and read.issuperset(range(len(self.inputs.models)))

    def fill(self, block: Block, out: Floats) -> bool:
        """Write each of the `outputs` into a row of `out`. For the result, see `checks_scores`."""
        return run(self.steps, block, dict(zip(self.outputs, out, strict=True))).all_within_bounds

    def explain(self, row: Block) -> pl.DataFrame:
        """For a block of one row: each move on the way from an input score to each output."""
        work = Workspace(row)
        history: dict[Source | None, list[Move]] = {None: []}
        for model, name in enumerate(self.inputs.models):
            history[model] = [Move(f"score of {name}", row.score(model)[0])]
        for step in self.steps:
            explained = step.explain(work, self.inputs)
            history |= {name: [*history[start], *moves] for name, start, moves in explained}
            step.apply(work)
        rows = [(name, *move) for name in self.outputs for move in history[name]]
        frame = pl.DataFrame(rows, {"output": str, "step": str, "value": float}, orient="row")
        change = pl.col("value") - pl.col("value").shift(fill_value=0.0).over("output")
        frame = frame.select("output", "step", change.alias("change"), "value")
        return frame.drop("output") if self.outputs == (PREDICTION,) else frame
