"""Reproduce the experiments of Behzad et al. (2025), with Consensus beside Reconcile.

Finished work is kept, so the same command goes on where it stopped. Each repeat runs every
experiment once; Ctrl-C reports on the repeats that are complete.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from experiments.schedule import Schedule
from experiments.store import holds_work_on

FULL = {"repeats": 27, "training_rows": 10_000}
QUICK = {"repeats": 2, "training_rows": 2_000}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    defaults = QUICK if options.quick else FULL
    schedule = Schedule(
        options.data,
        options.out,
        options.cache or options.out / "predictions",
        options.training_rows or defaults["training_rows"],
        options.tasks,
    )
    for source in schedule.sources():
        if not source.exists():
            parser.error(f"{source} is missing. Run: python -m experiments.fetch {options.data}")
        for folder in (schedule.cache, schedule.out / "runs"):
            if not holds_work_on(folder, source):
                parser.error(f"{folder} holds work on another {source.name}. Use a new folder.")
    step = schedule.train if options.train_only else schedule.repeat
    finished = _repeat(step, options.repeats or defaults["repeats"])
    if finished and not options.train_only:
        schedule.report(finished)
        print(f"The tables and figures of {finished} repeats are in {options.out}")


def _repeat(step: Callable[[int], None], repeats: int) -> int:
    """The number of repeats that were finished."""
    for seed in range(repeats):
        start = time.process_time()
        try:
            step(seed)
        except KeyboardInterrupt:
            return seed
        seconds = time.process_time() - start
        print(f"Repeat {seed + 1} of {repeats}: {seconds:.0f} s of CPU", flush=True)
    return repeats


def _parser() -> argparse.ArgumentParser:
    def default(name: str) -> str:
        return f"(default {FULL[name]}, or {QUICK[name]} with --quick)"

    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="the folder that experiments.fetch filled")
    add("--out", type=Path, required=True, help="the folder for runs, tables and figures")
    add("--quick", action="store_true", help="a trial run of a few minutes")
    add("--repeats", type=_at_least(2), help=f"random splits {default('repeats')}")
    add("--training-rows", type=_at_least(500), help=f"at most {default('training_rows')}")
    add("--tasks", nargs="+", choices=Schedule.tasks, default=Schedule.tasks, help="only these")
    add("--cache", type=Path, help="the models' predictions (default OUT/predictions)")
    add("--train-only", action="store_true", help="fill the cache, and reconcile nothing")
    return parser


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


if __name__ == "__main__":
    main()
