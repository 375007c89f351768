"""The command line: start-up, compiling, and a large CSV against a pandas and NumPy script.

python -m benchmarks.command_speed
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.processes import CONCILIA, run, scores, script
from benchmarks.timing import show

BASELINE = """
import sys, pandas
from tests.references import reconcile
table = pandas.read_csv(sys.argv[1])
reconcile.fit(table["m0"].to_numpy(), table["m1"].to_numpy(), table["y"].to_numpy())
"""
FIRST_FIT = """
import concilia
from tests.samples import predictions
P, y = predictions(1000)
concilia.Reconciler().fit(P, y).predict(P)
"""


def start_up(folder):
    demo = CONCILIA, "demo", "--out", folder / "demo"
    fit_cache, demo_cache = ({"NUMBA_CACHE_DIR": str(folder / name)} for name in ("a", "b"))
    times = {
        "import typer": script("import typer", repeats=9),
        "concilia --help": run(CONCILIA, "--help", repeats=9),
        "a first Reconciler fit, compiling": script(FIRST_FIT, **fit_cache),
        "the same, compiled": script(FIRST_FIT, repeats=3, **fit_cache),
        "a first concilia demo, compiling": run(*demo, **demo_cache),
        "the same demo, compiled": run(*demo, repeats=3, **demo_cache),
    }
    show("Start-up", [{"process": name, "seconds": time} for name, (time, _) in times.items()])


def large_csv(folder):
    rows, path = [], folder / "scores.csv"
    for millions in (5, 50):
        with path.open("wb") as file:
            for seed in range(millions // 5):
                part = scores(5_000_000, seed).select("m0", "m1", "y")
                part.write_csv(file, include_header=not seed, float_precision=6)
        baseline, baseline_memory = script(BASELINE, path, repeats=2)
        for method in ("consensus", "pairwise"):
            options = "--label", "y", "--model", "m*", "--method", method, "--out", folder / "fit"
            ours, memory = run(CONCILIA, "reconcile", path, *options, repeats=2)
            rows.append(
                {"rows": f"{millions} million", "method": method, "concilia s": ours, "MB": memory}
                | {"script s": baseline, "script MB": baseline_memory, "ratio": baseline / ours}
            )
    show("concilia reconcile, report included, against read_csv and plain NumPy", rows)


def main():
    with TemporaryDirectory() as folder:
        start_up(Path(folder))
        large_csv(Path(folder))


if __name__ == "__main__":
    main()
