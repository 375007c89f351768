"""Convert a model of format version 1, which had fields for each estimator, to a list of steps.

Both forms are JSON as builtins. The result is then checked like that of any other file.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from concilia.groups.attributes import Attribute
from concilia.groups.grouping import groups_in_slots
from concilia.inputs.table import PREDICTION

Json = dict[str, Any]

_OPEN = {"lower": None, "upper": None}


def convert(estimator: str, old: Json) -> Json:
    if estimator not in _CONVERTERS:
        raise ValueError(f"version 1 has no {estimator!r}")
    target, converter = _CONVERTERS[estimator]
    return {"inputs": _inputs(old["inputs"], target), "record": None} | converter(old)


def _inputs(old: Json, target: str) -> Json:
    inputs = {name: old[name] for name in ("models", "bounds", "attributes_named")}
    inputs |= {"models_named": old["named"], "target": target, "score_bounds": old["bounds"]}
    if target == "mean" and old["bounds"] == {"lower": 0, "upper": 1}:
        inputs["family"] = "binomial"
    if target == "quantile":  # The bounds only clip the output.
        inputs["score_bounds"] = _OPEN
    if grouping := old["grouping"]:
        attributes, depth = grouping["attributes"], grouping["depth"]
        typed = msgspec.convert(attributes, list[Attribute])
        found = groups_in_slots(typed, depth, np.array(grouping["slots"]))
        named = zip(grouping["names"], found, strict=True)
        groups = [{"name": name, "where": group.where} for name, group in named]
        inputs["grouping"] = {"attributes": attributes, "depth": depth, "groups": groups}
    return inputs


def _sequence(old: Json) -> Json:
    names, steps = old["inputs"]["models"], []
    first = holder = old["opener"]
    for number, bout in enumerate(old["bouts"], 1):
        second = bout["challenger"]
        into = {0: "first_into", 1: "second_into", None: "mean_into"}[bout["survivor"]]
        pair = {"names": [names[holder], names[second]], "first": first, "second": second}
        steps.append(_pair(number, bout["match"]) | pair | {into: PREDICTION})
        first, holder = PREDICTION, second if bout["survivor"] else holder
    return {"steps": steps}


def _model_class(old: Json) -> Json:
    """Version 1 numbered the columns through the inputs and then through the new members."""
    names = list(old["inputs"]["models"])
    columns, steps = list[int | str](range(len(names))), []
    for number, pairing in enumerate(old["pairings"], 1):
        first, second = pairing["first"], pairing["second"]
        pair = names[first], names[second]
        step = {"names": pair, "first": columns[first], "second": columns[second]}
        for kept in pairing["kept"]:
            step[("first_into", "second_into")[kept]] = member = (
                f"{pair[kept]} after {pair[1 - kept]}"
            )
            names.append(pair[kept])
            columns.append(member)
        steps.append(_pair(number, pairing["match"]) | step)
    return {"steps": steps, "outputs": columns[len(old["inputs"]["models"]) :]}


def _pair(number: int, match: Json) -> Json:
    return {"step": "pair_patches", "number": number, "match": match}


def _consensus(old: Json) -> Json:
    fit = old["patched"]
    blend, bounds, share = fit["blend"], fit["bounds"], fit["doubt"]
    steps = [{"step": "blend", **blend}]
    if share:
        total = sum(blend["weights"])
        average = {"weights": [weight / total for weight in blend["weights"]]} if total else blend
        steps.append({"step": "blend", **average, "into": "average"})
    steps += _limit(bounds, share, "average")
    if fit["patches"]:
        patches = {"step": "patches", "mean_label": fit["mean_label"], "patches": fit["patches"]}
        steps += _limited(patches, PREDICTION, bounds, share)
    if old["correction"]:
        steps += _shifts(old["correction"], PREDICTION)
    record = {"input_losses": old["briers"], "input_briers": old["briers"], "loss": old["brier"]}
    record |= {
        "loss_name": "Brier score" if share else "mean squared error",
        "mean_label": fit["mean_label"],
    }
    record["slack"] = 1e-9 * min(old["briers"]) + 1e-24 * fit["mean_label"] ** 2
    left = [{"threshold": each["hurdle"], **each} for each in old["standings"]]
    return {"steps": steps, "record": record | {"challenges_left": left}}


def _effects(old: Json) -> Json:
    new = _consensus(old["settlement"]) if old["settlement"] else _sequence(old["tournament"])
    if old["correction"]:
        new["steps"] += _shifts(old["correction"], PREDICTION)
    record = {name: old[name] for name in ("overlap", "average_effect", "epsilon")}
    return new | {"record": record | {"consensus": new.get("record")}}


def _means(old: Json) -> Json:
    rounds = old["correction"]["shifts"] if old["correction"]["in_turn"] else []
    violations = [shift["share"] * shift["amount"] ** 2 for shift in rounds]
    record = {"briers": old["briers"], "violations": violations}
    return {"steps": _shifts(old["correction"], 0), "record": record}


def _curves(old: Json) -> Json:
    axis, after = {"link": "identity", "knots": old["axis"]["knots"]}, _limit(old["axis"]["bounds"])
    if (limit := old["axis"]["reach"]) is not None:
        axis |= {"link": "logit", "compressed_beyond": {"lower": -limit, "upper": limit}}
        after = []
    curves = {"step": "curves", "source": 0, "axis": axis, "curves": old["reshapings"]}
    return {"steps": [curves, *after]}


def _quantiles(old: Json) -> Json:
    steps = [*_shifts(old["correction"], 0), {"step": "snap", "decimals": old["decimals"]}]
    record = {name: old[name] for name in ("quantile", "coverages", "losses")}
    return {"steps": steps + _limit(old["inputs"]["bounds"]), "record": record}


def _intervals(old: Json) -> Json:
    interval = {"least_half_width": old["least_reach"], "log_factors": old["log_factors"]["shifts"]}
    steps, ends = [{"step": "interval", **interval, "finite": old["bounded"]}], ["lower", "upper"]
    for end in ends:
        steps += [clip | {"source": end, "into": end} for clip in _limit(old["inputs"]["bounds"])]
    return {"steps": steps, "outputs": ends, "record": {"coverage": old["coverage"]}}


def _shifts(old: Json, source: int | str) -> list[Json]:
    shifts, bounds = old["shifts"], old["bounds"]
    if old["in_turn"]:
        return [{"step": "shifts_in_turn", "source": source, "shifts": shifts, "bounds": bounds}]
    return _limited({"step": "shifts", "shifts": shifts}, source, bounds, old["doubt"])


def _limited(step: Json, source: int | str, bounds: Json, share: float) -> list[Json]:
    """A step and its limits, which for probabilities depend on the value before it."""
    if not share:
        return [step | {"source": source}, *_limit(bounds)]
    (limit,) = _limit(bounds, share, source)
    return [step | {"source": source, "into": "unlimited"}, limit | {"source": "unlimited"}]


def _limit(bounds: Json, share: float = 0.0, reference: int | str = PREDICTION) -> list[Json]:
    if share:
        return [{"step": "keep_inside", "reference": reference, "share": share}]
    return [] if bounds == _OPEN else [{"step": "clip", "bounds": bounds}]


_CONVERTERS: dict[str, tuple[str, Callable[[Json], Json]]] = {
    "CateReconciler": ("difference", _effects),
    "ClassReconciler": ("mean", _model_class),
    "Consensus": ("mean", _consensus),
    "GroupIntervals": ("quantile", _intervals),
    "GroupMeanCalibrator": ("mean", _means),
    "GroupQuantileCalibrator": ("quantile", _quantiles),
    "Multicalibrator": ("mean", _curves),
    "Reconciler": ("mean", _sequence),
}
