"""The `concilia` command. Each command imports what it needs, so that `--help` is instant."""

import atexit
import gc
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import concilia
from concilia.cli import options as o

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done, 1 system error, 2 bad input, 3 failed audit, 130 interrupted.",
)


def main() -> None:
    # Imports make millions of objects that never die. Searching them for garbage, as they load and
    # again at exit, would take a fifth of a small run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # On Windows, typer would expand a pattern such as 'p_*' against the files of the folder.
    app(prog_name="concilia", windows_expand_args=False)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"concilia {concilia.__version__}")
        raise typer.Exit


@app.callback()
def _(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Measure and settle the disagreement between equally good models."""


@app.command()
def demo(out: o.Out = Path("concilia-demo"), json: o.Json = False) -> None:
    """Reconcile four real models of income, on bundled census data."""
    table = Path(concilia.__file__).parent / "demo" / "adult.parquet"
    models = ["logistic", "forest", "tree", "neighbours"]
    reconcile(
        table, "income_over_50k", models, out, ["sex", "race", "age", "marital_status"], json=json
    )


@app.command()
def measure(
    file: o.File,
    model: o.Models,
    group: o.Groups = None,
    codes: o.Codes = None,
    weight: o.Weight = None,
    threshold: o.Threshold = None,
    epsilon: o.Epsilon = None,
    depth: o.Depth = 2,
    report: o.Report = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
    drop_bad_rows: o.DropBadRows = False,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> None:
    """Show how far models disagree, and about whom. Needs no labels."""
    from concilia.cli.session import session

    with session() as run:
        from concilia.cli import reading, writing
        from concilia.measure.multiplicity import multiplicity_of
        from concilia.report.measures import describe_multiplicity

        columns = {"weight": weight}
        how = reading.Options(codes, decimal, encoding, drop_bad_rows, scheduler)
        source = reading.read(run, file, model, columns, group, how)
        run.step("Measuring", 0.4)
        settings: dict[str, Any] = {"threshold": threshold, "epsilon": epsilon, "depth": depth}
        found = multiplicity_of(source.table, **settings)
        writing.finish_measure(run, source, describe_multiplicity(found), report, json, **settings)


@app.command()
def audit(
    file: o.File,
    label: o.Label,
    model: o.Models,
    group: o.Groups = None,
    codes: o.Codes = None,
    weight: o.Weight = None,
    exposure: o.Exposure = None,
    family: o.Family = "auto",
    quantile: o.Quantile = None,
    coverage: o.Coverage = None,
    calibration: Annotated[bool, typer.Option("--calibration", help="By score range.")] = False,
    confidence: Annotated[float, o.option("--confidence", "C", "For all groups at once.")] = 0.95,
    fail_on_flag: Annotated[
        bool, typer.Option("--fail-on-flag", help="Exit with status 3 if a group is flagged.")
    ] = False,
    depth: o.Depth = 2,
    positive: o.Positive = None,
    bounds: o.Bounds = None,
    report: o.Report = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
    drop_bad_rows: o.DropBadRows = False,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> None:
    """Check one model on every group: its means, a quantile, coverage or calibration."""
    from concilia.cli.session import FAILED_AUDIT, session

    with session() as run:
        from concilia.cli import reading, writing
        from concilia.measure.audit import audit_of
        from concilia.report.measures import describe_audit

        columns = {"label": label, "weight": weight, "exposure": exposure}
        how = reading.Options(codes, decimal, encoding, drop_bad_rows, scheduler)
        are_ends = quantile is not None or coverage is not None
        source = reading.read(run, file, model, columns, group, how, infinite_models=are_ends)
        run.step("Auditing", 0.4)
        settings: dict[str, Any] = {"quantile": quantile, "coverage": coverage, "depth": depth}
        settings |= {"family": family}
        settings |= {"calibration": calibration, "confidence": confidence, "bounds": bounds}
        found = audit_of(source.table, pos_label=positive, **settings)
        writing.finish_measure(
            run, source, describe_audit(found), report, json, positive=positive, **settings
        )
    if fail_on_flag and found.flagged:
        raise typer.Exit(FAILED_AUDIT)


@app.command()
def reconcile(
    file: o.File,
    label: o.Label,
    model: o.Models,
    out: o.Out,
    group: o.Groups = None,
    codes: o.Codes = None,
    weight: o.Weight = None,
    exposure: o.Exposure = None,
    family: o.Family = "auto",
    method: Annotated[
        Literal["consensus", "pairwise"], typer.Option(help="pairwise is the paper's Algorithm 1.")
    ] = "consensus",
    alpha: o.Alpha = 0.05,
    epsilon: o.Epsilon = None,
    order: Annotated[
        Literal["given", "best_first", "random"], typer.Option(help="Of Algorithm 1's matches.")
    ] = "given",
    survivor: Annotated[Literal["best", "random"], typer.Option(help="Of each match.")] = "best",
    threshold: o.Threshold = None,
    depth: o.Depth = 2,
    positive: o.Positive = None,
    bounds: o.Bounds = None,
    holdout: o.Holdout = 0.3,
    seed: o.Seed = 0,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
    drop_bad_rows: o.DropBadRows = False,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> None:
    """Turn several models into one answer that the labels support."""
    from concilia.cli.session import session

    with session() as run:
        from concilia.cli import reading, writing
        from concilia.evaluate.holdout import Plan
        from concilia.evaluate.reconciling import study_reconcile
        from concilia.report.studies import describe_reconcile

        columns = {"label": label, "weight": weight, "exposure": exposure}
        how = reading.Options(codes, decimal, encoding, drop_bad_rows, scheduler)
        source = reading.read(run, file, model, columns, group, how)
        writing.check_folder(out, source)
        labels: dict[str, Any] = {"family": family, "bounds": bounds, "pos_label": positive}
        pairwise = concilia.Reconciler(
            alpha, epsilon, order=order, survivor=survivor, random_state=seed, **labels
        )
        estimator = pairwise if method == "pairwise" else concilia.Consensus(depth=depth, **labels)
        plan = Plan(holdout, seed, depth, run.step)
        document = describe_reconcile(
            study_reconcile(source.table, estimator, pairwise, threshold, plan)
        )
        more = {"method": method, "alpha": alpha, "epsilon": epsilon, "threshold": threshold}
        writing.finish_fit(run, source, document, estimator, out, json, **more, **plan.settings)


@app.command()
def calibrate(
    file: o.File,
    label: o.Label,
    model: o.Models,
    out: o.Out,
    group: o.Groups = None,
    codes: o.Codes = None,
    weight: o.Weight = None,
    exposure: o.Exposure = None,
    family: o.Family = "auto",
    means: Annotated[bool, typer.Option("--means", help="Correct only each group's mean.")] = False,
    quantile: o.Quantile = None,
    coverage: o.Coverage = None,
    solver: Annotated[
        Literal["shrunk", "exact", "iterative"], typer.Option(help="For --means and --quantile.")
    ] = "shrunk",
    tolerance: Annotated[
        float | None, o.option("--tolerance", "ALPHA", "Of the iterative solver.")
    ] = None,
    depth: o.Depth = 2,
    positive: o.Positive = None,
    bounds: o.Bounds = None,
    holdout: o.Holdout = 0.3,
    seed: o.Seed = 0,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
    drop_bad_rows: o.DropBadRows = False,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> None:
    """Make one model hold on every group: its calibration, means, a quantile or intervals."""
    from concilia.cli.session import session

    with session() as run:
        from concilia.cli import reading, writing
        from concilia.cli.calibrators import choose_calibrator
        from concilia.evaluate.calibrating import study_calibrate
        from concilia.evaluate.holdout import Plan
        from concilia.report.studies import describe_calibrate

        estimator = choose_calibrator(
            means,
            quantile,
            coverage,
            solver,
            tolerance,
            positive,
            family,
            exposure,
            depth=depth,
            bounds=bounds,
        )
        columns = {"label": label, "weight": weight, "exposure": exposure}
        how = reading.Options(codes, decimal, encoding, drop_bad_rows, scheduler)
        source = reading.read(run, file, model, columns, group, how)
        writing.check_folder(out, source)
        plan = Plan(holdout, seed, depth, run.step)
        document = describe_calibrate(study_calibrate(source.table, estimator, plan))
        writing.finish_fit(run, source, document, estimator, out, json, **plan.settings)


@app.command()
def effects(
    file: o.File,
    label: o.Label,
    treatment: Annotated[str, o.option("--treatment", "COLUMN", "Who was treated: binary.")],
    model: o.Models,
    out: o.Out,
    covariate: Annotated[
        list[str] | None, o.option("--covariate", "COLUMN", "A possible confounder. Repeat it.")
    ] = None,
    propensity: Annotated[
        str | None, o.option("--propensity", "NUMBER|COLUMN", "The known chance of treatment.")
    ] = None,
    mu0: Annotated[str | None, o.option("--mu0", "COLUMN", "Predicted outcome if control.")] = None,
    mu1: Annotated[str | None, o.option("--mu1", "COLUMN", "Predicted outcome if treated.")] = None,
    group: o.Groups = None,
    codes: o.Codes = None,
    weight: o.Weight = None,
    method: Annotated[
        Literal["consensus", "pairwise", "difference_in_means"],
        typer.Option(help="The last is the paper's Algorithm 2, for randomised trials only."),
    ] = "consensus",
    alpha: o.Alpha = 0.05,
    epsilon: o.Epsilon = None,
    trim: Annotated[
        float, o.option("--trim", "P", "Propensities this extreme are left out.")
    ] = 0.01,
    treated: Annotated[str | None, o.option("--treated", "VALUE", "If not 1, yes or true.")] = None,
    depth: o.Depth = 2,
    positive: o.Positive = None,
    holdout: o.Holdout = 0.3,
    seed: o.Seed = 0,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
    drop_bad_rows: o.DropBadRows = False,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> None:
    """Turn several estimates of a treatment's effect into one."""
    from concilia.cli.session import session

    with session() as run:
        from concilia.cli import reading, writing
        from concilia.evaluate.effects import study_effects
        from concilia.evaluate.holdout import Plan
        from concilia.report.studies import describe_effects

        chance, propensity = reading.number_or_column(propensity)
        columns = {"label": label, "weight": weight, "treatment": treatment}
        columns |= {"propensity": propensity, "mu0": mu0, "mu1": mu1}
        how = reading.Options(codes, decimal, encoding, drop_bad_rows, scheduler)
        source = reading.read(run, file, model, columns, group, how, covariates=covariate)
        writing.check_folder(out, source)
        estimator = concilia.CateReconciler(method, alpha=alpha, epsilon=epsilon, trim=trim)
        estimator.set_params(depth=depth, treated=treated, pos_label=positive, random_state=seed)
        plan = Plan(holdout, seed, depth, run.step)
        document = describe_effects(study_effects(source.table, estimator, chance, plan))
        writing.finish_fit(
            run, source, document, estimator, out, json, propensity=chance, **plan.settings
        )


@app.command()
def apply(
    saved: Annotated[Path, typer.Argument(metavar="MODEL", help="The model.json of a fit.")],
    file: o.File,
    out: Annotated[
        Path | None,
        o.option("--out", "FILE", "A .csv, .tsv, .xlsx, .parquet or .jsonl file."),
    ] = None,
    explain: Annotated[
        int | None, o.option("--explain", "ROW", "Show each step for this row; the first is 1.")
    ] = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
    drop_bad_rows: o.DropBadRows = False,
    json: o.Json = False,
) -> None:
    """Add a saved model's prediction to every row of a file."""
    from concilia.cli.session import session

    with session() as run:
        from concilia.cli.applying import apply_model

        apply_model(run, saved, file, out, explain, decimal, encoding, drop_bad_rows, json)
