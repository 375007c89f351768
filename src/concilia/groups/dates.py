"""Dates, times of day and durations as people and programs spell them, in one spelling."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache

import msgspec

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:letters]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for letters in (3, 4, None)
}
_DAYS = [
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
    r"(?P<day>\d\d?)[- ]?(?P<month>[a-z]{3,9})[- ]?(?P<year>\d{4}|\d\d)",
    r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    r"(?P<first>\d\d?)[-/](?P<second>\d\d?)(-(?=\d{4})|/)(?P<year>\d{4}|\d\d)",
]
_DATES = [re.compile(rf"{day}([ t:](?P<time>.+))?") for day in _DAYS]
_TIME = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?([ap]m)? ?(z|utc|[-+]\d\d(?::?\d\d)?)?")
_DAYS_AND_TIME = re.compile(r"(-?\d+) days?(?:,? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?))?")


def readings(texts: Iterable[str]) -> dict[bool, list[str]]:
    """The texts in the one spelling, by whether the day comes first in a date such as 01/02/2024.

    An order is left out unless every text can be read in it.

    >>> readings(["31/01/2024", "5 Feb 2024 8:30 PM"])
    {True: ['2024-01-31', '2024-02-05 20:30:00']}
    """
    found: dict[bool, list[str]] = {True: [], False: []}
    for text in texts:
        for day_first in list(found):
            if spelled := respell(text, day_first):
                found[day_first].append(spelled)
            else:
                del found[day_first]
        if not found:
            break
    return found


@lru_cache(1 << 15)
def respell(text: str, day_first: bool) -> str | None:
    """A moment with a time zone is given in UTC. None if the text is no date, time or duration."""
    text = text.strip().lower()
    try:
        if found := _DAYS_AND_TIME.fullmatch(text):
            days, hours, minutes, seconds = map(float, found.groups("0"))
            return _spell_duration(timedelta(days, seconds + 60 * minutes + 3600 * hours))
        for pattern in _DATES:
            if found := pattern.fullmatch(text):
                day = _date(found.groupdict(), day_first)
                moment = datetime.combine(day, _time(found["time"] or "0:00"))
                moment = moment.astimezone(UTC) if moment.tzinfo else moment
                return str(moment).removesuffix(" 00:00:00")
        if text.startswith(("p", "-p")):
            return _spell_duration(msgspec.convert(text, timedelta))
        return str(_time(text))
    except (ValueError, KeyError, OverflowError, msgspec.ValidationError):
        return None


def _date(parts: dict[str, str], day_first: bool) -> date:
    if "first" in parts:
        order = ("first", "second") if day_first else ("second", "first")
        parts |= {"day": parts[order[0]], "month": parts[order[1]]}
    year, month = int(parts["year"]), parts["month"]
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900  # as POSIX has it
    return date(year, int(month) if month.isdigit() else _MONTH_NUMBERS[month], int(parts["day"]))


def _time(text: str) -> time:
    if not (found := _TIME.fullmatch(text)):
        raise ValueError(text)
    hour, rest, half, zone = found.groups("")
    hours = int(hour) % 12 + (12 if half == "pm" else 0) if half else int(hour)
    return time.fromisoformat(f"{hours:02}{rest}{'Z' if zone.isalpha() else zone}")


def _spell_duration(duration: timedelta) -> str:
    """One under a day as a time of day, which Python spells alike."""
    if duration.days:
        return str(duration).removesuffix(", 0:00:00")
    return str((datetime.min + duration).time())
