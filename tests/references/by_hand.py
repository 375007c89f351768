"""Score one row from a saved file, by docs/format.md alone and with nothing but arithmetic."""

import math
from collections import ChainMap


def clip(value, bounds):
    lower, upper = bounds["lower"], bounds["upper"]
    return min(
        max(value, -math.inf if lower is None else lower), math.inf if upper is None else upper
    )


def to_link(link, value):
    if link == "identity":
        return value
    return math.log(max(value, 5e-324) / (1 if link == "log" else max(1 - value, 2**-54)))


def from_link(link, value):
    if link == "identity":
        return value
    return math.exp(value) if link == "log" else 1 / (1 + math.exp(-value))


def groups_of(grouping, row):
    levels = {}
    for column in grouping["attributes"]:
        value = row[column["name"]]
        cut = sum(value > cut for cut in column["cuts"]) if column["cuts"] else None
        levels[column["name"]] = column["levels"].index(value) if cut is None else cut
    return {
        n for n, group in enumerate(grouping["groups"]) if group["where"].items() <= levels.items()
    }


def total(shifts, groups):
    return sum(shift["amount"] for shift in shifts if shift["group"] in groups)


def weighted(step, values):
    result, spans = (
        step["intercept"],
        step["spans"] or [{"lower": None, "upper": None}] * len(values),
    )
    for weight, value, span in zip(step["weights"], values, spans, strict=True):
        if weight:
            inside = clip(value, span)
            result += weight * inside + weight / sum(step["weights"]) * (value - inside)
    return result


class Row:
    """Each method is a kind of step. It returns the new value of `into`, or writes its own."""

    def __init__(self, model, row):
        self.scores = {n: row[name] for n, name in enumerate(model["inputs"]["models"])}
        self.results, self.groups = {}, groups_of(model["inputs"]["grouping"], row)
        self.columns = ChainMap(self.results, self.scores)

    def to_probabilities(self, step, _):
        for line in step["lines"]:
            score = clip(self.scores[line["model"]], line["span"])
            self.scores[line["model"]] = from_link(
                "logit", line["intercept"] + line["slope"] * score
            )

    def clip_scores(self, step, _):
        for model, limits in enumerate(step["limits"]):
            old, new = self.scores[model], clip(self.scores[model], limits)
            instead = step["instead"][model][new < old] if step["instead"] and new != old else None
            self.scores[model] = new if instead is None else instead

    def blend(self, step, _):
        return weighted(step, list(self.scores.values()))

    def log_pool(self, step, value):
        values = [to_link(step["link"], score) for score in (*self.scores.values(), value)]
        return from_link(step["link"], weighted(step, values))

    def patches(self, step, value):
        blend = result = to_link(step["link"], value)
        for patch in step["patches"]:
            challenge, gap = patch["challenge"], 1.0
            if challenge["rival"] != "shift":
                rival = self.scores.get(challenge["rival"], step["mean_label"])
                gap = to_link(step["link"], rival) - blend
            if side := challenge["side"]:
                gap = side * max(side * gap - challenge["beyond"], 0)
            if (challenge["group"] in self.groups) != challenge["outside"]:
                result += patch["amount"] * clip(gap, patch["span"])
        return from_link(step["link"], result)

    def shifts(self, step, value):
        return from_link(
            step["link"], to_link(step["link"], value) + total(step["shifts"], self.groups)
        )

    def shifts_in_turn(self, step, value):
        value = clip(value, step["bounds"])
        for shift in step["shifts"]:
            value = clip(self.shifts(step | {"shifts": [shift]}, value), step["bounds"])
        return value

    def curves(self, step, value):
        axis = step["axis"]
        position, knots = to_link(axis["link"], value), axis["knots"]
        edge = clip(position, axis["compressed_beyond"])
        position = edge + math.copysign(math.log1p(abs(position - edge)), position - edge)
        shapes = [curve["shape"] for curve in step["curves"] if curve["group"] in self.groups]
        shift, *changes = map(sum, zip([0] * (len(knots) + 2), *shapes, strict=True))
        middle, inside = knots[len(knots) // 2], clip(position, axis["span"])
        result, edges = middle + shift + position - inside, [None, *knots, None]
        for lower, upper, change in zip(edges, edges[1:], changes, strict=False):
            segment = {"lower": lower, "upper": upper}
            result += max(1 + change, 1e-5) * (clip(inside, segment) - clip(middle, segment))
        return from_link(axis["link"], result)

    def pair_patches(self, step, _):
        match = step["match"]
        pair = [clip(self.columns[step[side]], match["bounds"]) for side in ("first", "second")]
        for round_ in match["rounds"]:
            above, patched = round_["above"], round_["patched"]
            if pair[above] - pair[1 - above] > match["epsilon"] * (1 + 1e-6):
                pair[patched] = clip(pair[patched] + round_["shift"], match["bounds"])
        names = step["first_into"], step["second_into"], step["mean_into"]
        self.results.update(zip(names, (*pair, sum(pair) / 2), strict=True))

    def interval(self, step, _):
        first, last = self.scores[0], self.scores[len(self.scores) - 1]
        half = max(abs(last - first) / 2, step["least_half_width"])
        centre = middle = (first + last) / 2
        if knots := step["knots"]:
            passed = sum(knot["middle"] <= middle for knot in knots)
            left, right = knots[max(passed - 1, 0)], knots[min(passed, len(knots) - 1)]
            along = (middle - left["middle"]) / (right["middle"] - left["middle"] or math.inf)
            centre += half * (left["offset"] + along * (right["offset"] - left["offset"]))
            half *= left["factor"] + along * (right["factor"] - left["factor"])
        half *= math.exp(total(step["log_factors"], self.groups)) if step["finite"] else math.inf
        self.results.update(lower=centre - half, upper=centre + half)

    def clip(self, step, value):
        return clip(value, step["bounds"])

    def keep_inside(self, step, value):
        reference, share = self.columns[step["reference"]], step["share"]
        return min(max(value, share * reference), 1 - share * (1 - reference))

    def snap(self, step, value):
        nearest = round(value, max(step["decimals"], 0))
        return nearest if abs(value - nearest) < 1e-3 * 10.0 ** -max(step["decimals"], 0) else value


def score(model, row):
    """The outputs of a file's `model` for a row, which maps column names to values."""
    state = Row(model, row)
    for step in model["steps"]:
        value = getattr(state, step["step"])(step, state.columns.get(step.get("source")))
        if value is not None:
            state.results[step["into"]] = value
    return [state.results[name] for name in model["outputs"]]
