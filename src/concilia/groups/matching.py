"""Find a text column's levels again after a trip through another format has respelled them."""

import re
from collections import Counter
from collections.abc import Sequence

from concilia.errors import InputError
from concilia.files.numbers import MISSING
from concilia.groups import dates

Key = str | None  # A value's `identity`.

_TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], "true")
_TRUTHS |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], "false")


def is_missing(key: Key) -> bool:
    return key is None or bool(re.match(MISSING, key))


def as_number(key: Key) -> str | None:
    """One spelling for each number, if that is what the level is."""
    try:
        return repr(float({"true": "1", "false": "0"}.get(key or "", key or "")))
    except ValueError:
        return None


def match_words(levels: Sequence[Key], keys: Sequence[Key], by_meaning: bool) -> list[int]:
    """Each key's level, or `len(levels)`. A respelling counts if it can mean only one level."""
    known = {level: code for code, level in enumerate(levels)}
    if known.keys() >= set(keys):
        return [known[key] for key in keys]
    are_truths = all(level in _TRUTHS or is_missing(level) for level in levels)

    def meaning(key: Key, is_new: bool) -> str | None:
        number = as_number(key)
        if not by_meaning:
            return number
        if is_missing(key):
            return "missing"
        if are_truths:
            return _TRUTHS.get(key or "")
        # A trip through numbers turns 01 into 1 or 1.0, but never 1.1 into 1.10.
        return number if not is_new or number in (key, f"{key}.0") else None

    meanings = [meaning(level, False) for level in levels]
    counts = Counter(meanings)
    meant = {one: code for code, one in enumerate(meanings) if one and counts[one] == 1}
    if by_meaning and None in known:
        meant["missing"] = known[None]
    unseen = len(levels)
    return [known[k] if k in known else meant.get(meaning(k, True) or "", unseen) for k in keys]


def match_dates(
    name: str, levels: Sequence[Key], keys: Sequence[Key], day_first: bool | None
) -> list[int] | None:
    """As `match_words`, if the levels are dates, times or durations; otherwise None."""
    filled = [level for level in levels if level is not None]
    known = dates.readings(filled) if filled else {}
    if not known:
        return None
    texts = [key or "" for key in keys if not is_missing(key)]
    found = {
        order: spelled
        for order, spelled in dates.readings(texts).items()
        if order in known and day_first in (None, order)
    }
    if not found:
        if not re.match(r"\d+[-/]\d+[-/]", filled[0]):  # 1:20 or 7 days may be one of many words.
            return None
        odd = next((t for t in texts if not dates.respell(t, day_first is not False)), texts[0])
        order = {None: "", True: ", with the day first", False: ", with the month first"}[day_first]
        raise InputError(
            f"The group column {name!r} held dates in the fit{order}, but {odd!r} cannot be read "
            "as one of that kind. Write dates as 2024-01-31."
        )
    answers = []
    for reading, spelled in found.items():
        code = {moment: code for code, moment in enumerate(known[reading])}
        answers.append([code.get(moment, len(levels)) for moment in spelled])
    for text, one, other in zip(texts, answers[0], answers[-1], strict=True):
        if one != other:
            is_new = dates.respell(text, True) != dates.respell(text, False)
            culprit = repr(text) if is_new else f"the fit's {filled[min(one, other)]!r}"
            raise InputError(
                f"In the group column {name!r}, {culprit} could have the day or the month first. "
                "Write dates as 2024-01-31, in the fit and in new rows."
            )
    codes = dict(zip(texts, answers[0], strict=True))
    return [codes.get(key or "", len(filled)) for key in keys]
