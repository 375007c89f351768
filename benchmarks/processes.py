"""Whole commands: their wall time and peak resident memory, and files to run them on."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

from tests.samples import predictions

CONCILIA = str(Path(sys.executable).with_name("concilia"))
REGIONS = ["north", "south", "east", "west", "centre", "islands"]

# A child's peak starts at its parent's size, so each command is started by a small go-between.
_GO_BETWEEN = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
"""


def run(*command, repeats=1, **environment):
    """The best (seconds, megabytes) of some runs."""
    line = [sys.executable, "-c", _GO_BETWEEN, *map(str, command)]
    outputs = [subprocess.check_output(line, env=os.environ | environment) for _ in range(repeats)]
    return min(tuple(map(float, output.split())) for output in outputs)


def script(code, *arguments, **settings):
    return run(sys.executable, "-c", code, *arguments, **settings)


def scores(rows, seed=0, models=2):
    P, y = predictions(rows, models, seed)
    random = np.random.default_rng([seed, 1])
    groups = {
        "sex": pl.Series(["F", "M"]).gather(random.integers(2, size=rows)),
        "region": pl.Series(REGIONS).gather(random.integers(len(REGIONS), size=rows)),
    }
    return pl.DataFrame(P | {"y": y.astype(np.int8)} | groups)
