"""The arguments that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

# The option for each setting that a message may name.
OPTIONS = {
    "bounds": "--bounds",
    "covariates": "--covariate",
    "exposure": "--exposure",
    "family": "--family",
    "mu0": "--mu0",
    "mu1": "--mu1",
    "pos_label": "--positive",
    "propensity": "--propensity",
    "solver": "--solver",
    "treated": "--treated",
}


def in_options(message: str) -> str:
    """The message with `bounds=(0, inf)` as --bounds 0 inf, and so on."""

    def as_option(setting: re.Match[str]) -> str:
        return " ".join([OPTIONS[setting[1]], *re.findall(r"[-\w.]+", setting[2] or "")])

    return re.sub(rf"`({'|'.join(OPTIONS)})(=[^`]*)?`", as_option, message)


def option(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=text)


File = Annotated[
    Path,
    Argument(metavar="FILE", help="CSV, TSV, xlsx, JSON Lines, or a Parquet file, folder or glob."),
]
Label = Annotated[
    str, option("--label", "COLUMN", "What happened: an event, a count or any number.")
]
Models = Annotated[
    list[str],
    option("--model", "COLUMN", "A model's predictions, or a pattern as 'p_*'. Repeat it."),
]
Groups = Annotated[
    list[str] | None, option("--group", "COLUMN", "An attribute such as sex or age. Repeat it.")
]
Weight = Annotated[str | None, option("--weight", "COLUMN", "Survey weights.")]
Exposure = Annotated[
    str | None, option("--exposure", "COLUMN", "The label is a total over this; models give rates.")
]
Family = Annotated[
    Literal["auto", "binomial", "poisson", "gaussian"],
    Option(help="Of the label: events, counts or amounts, or any numbers."),
]
Positive = Annotated[
    str | None, option("--positive", "VALUE", "The positive label, if not 1, yes or true.")
]
Bounds = Annotated[
    tuple[float, float] | None,
    option("--bounds", "LOW HIGH", "The label's range, to clip to; an end may be inf."),
]
Depth = Annotated[int, option("--depth", "N", "How many group columns an intersection combines.")]
Alpha = Annotated[float, option("--alpha", "SHARE", "The disagreement that Algorithm 1 may leave.")]
Epsilon = Annotated[
    float | None, option("--epsilon", "GAP", "The gap that counts as disagreement, in label units.")
]
Threshold = Annotated[
    float | None, option("--threshold", "SCORE", "Of a decision; 0.5 for probabilities.")
]
Quantile = Annotated[
    float | None, option("--quantile", "Q", "The prediction is this quantile of the label.")
]
Coverage = Annotated[
    float | None, option("--coverage", "C", "Intervals should hold this share of the labels.")
]
Out = Annotated[
    Path, option("--out", "DIR", "The folder for model.json, summary.json and report.html.")
]
Report = Annotated[Path | None, option("--report", "FILE", "Also write the report as HTML.")]
Holdout = Annotated[
    float, option("--holdout", "SHARE", "The rows set aside for the before-and-after figures.")
]
Seed = Annotated[int, option("--seed", "N", "Of every random choice.")]
Decimal = Annotated[
    Literal[".", ","] | None,
    option("--decimal", "MARK", "'.' or ',', if numbers such as 1,234 leave it open."),
]
Encoding = Annotated[
    str | None, option("--encoding", "NAME", "Of a text file that is not UTF-8, such as cp1250.")
]
Codes = Annotated[
    list[str] | None,
    option("--codes", "COLUMN", "A group column of codes, not to be cut. Repeat it."),
]
DropBadRows = Annotated[
    bool,
    Option("--drop-bad-rows", help="Drop and count rows with a bad cell, instead of stopping."),
]
Scheduler = Annotated[
    str | None, option("--scheduler", "ADDRESS", "Run on this Dask cluster (Parquet only).")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
