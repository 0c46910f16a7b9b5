"""Dates and times of day in the file names of frames. A pattern counts only if it fits every name."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
WEEKDAY = "(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?"
YEAR, NUMBER, SEPARATOR = r"((?:19|20)\d\d)", r"(\d\d?)", "[-_., ]{1,2}"
COMPACT_END = r"(?=(?:\d{4}|\d{6}|\d{9})?(?!\d))"  # the time may follow without a separator

# Each pattern with its interpretations: a `strptime` format by value of `frame_order`. The first match wins.
DATE_PATTERNS = [
    (rf"{YEAR}(?:{SEPARATOR})?({MONTH})(?:{SEPARATOR})?{NUMBER}(?!\d)", {"name": "%Y %b %d"}),
    (rf"{NUMBER}(?:{SEPARATOR})?({MONTH})(?:{SEPARATOR})?{YEAR}(?!\d)", {"name": "%d %b %Y"}),
    (rf"({MONTH})(?:{SEPARATOR})?{NUMBER}{SEPARATOR}{YEAR}(?!\d)", {"name": "%b %d %Y"}),
    (rf"{NUMBER}(?:{SEPARATOR})?({MONTH})(?:{SEPARATOR})?(\d\d)(?!\d)", {"name": "%d %b %y"}),
    (
        rf"{NUMBER}{SEPARATOR}{NUMBER}{SEPARATOR}{YEAR}(?!\d)",
        {"day_first": "%d %m %Y", "month_first": "%m %d %Y"},
    ),
    (rf"{YEAR}{SEPARATOR}{NUMBER}{SEPARATOR}{NUMBER}(?!\d)", {"name": "%Y %m %d"}),
    (rf"{YEAR}(\d\d)(\d\d){COMPACT_END}", {"name": "%Y %m %d"}),
    (rf"(\d\d)(\d\d){YEAR}{COMPACT_END}", {"day_first": "%d %m %Y", "month_first": "%m %d %Y"}),
    (
        rf"{NUMBER}[-_.]{NUMBER}[-_.](\d\d)(?!\d)",
        {"day_first": "%d %m %y", "month_first": "%m %d %y", "name": "%y %m %d"},
    ),
    (r"(\d\d)(\d\d)(\d\d)(?!\d)", {"day_first": "%d %m %y", "month_first": "%m %d %y", "name": "%y %m %d"}),
]
CLOCK_12_HOUR = r"(\d\d?)(?:[-_.:h]?(\d\d))?(?:[-_.:m]?(\d\d))?(?:[-_.,](\d{1,6}))?[\s_-]?([ap])\.?m(?![a-z])"
CLOCK_24_HOUR = r"(\d\d?)[-_.:h](\d\d)[-_.:m](\d\d)(?!\d)"
CLOCK_AFTER_DATE = r"(?<=@)[-_ t]+(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)?(?!\d)"


class Dates(NamedTuple):
    """The dates in a list of names.

    Attributes:
        interpretations: the day numbers of the names, by each value of `frame_order` that gives valid dates.
        remainders: the names with "@" in place of the date.
        has_century: False if the digits may also be a counter or a time, since the year has only two.
    """

    interpretations: dict[str, list[int]]
    remainders: list[str]
    has_century: bool


def get_series_key(stem: str) -> str:
    """Return the letters of `stem` that do not vary with time, and are therefore equal within a series."""
    return re.sub(rf"(?<![a-z])(?:{MONTH}|{WEEKDAY}|[ap]\.?m)(?![a-z])|[\W\d_]", "", stem.casefold())


def _search_all(pattern: str, names: Sequence[str]) -> list[re.Match[str]]:
    """Return the match in each name, or no matches if any name lacks one."""
    compiled, matches = re.compile(rf"(?<!\d){pattern}"), []
    for name in names:
        if not (match := compiled.search(name)):
            return []
        matches.append(match)
    return matches


def _remove_matches(matches: Sequence[re.Match[str]]) -> list[str]:
    return [f"{match.string[: match.start()]}@{match.string[match.end() :]}" for match in matches]


def _parse_dates(matches: Sequence[re.Match[str]], date_format: str) -> list[int] | None:
    texts = [" ".join(part if part.isdigit() else part[:3] for part in match.groups()) for match in matches]
    try:
        days = {text: datetime.strptime(text, date_format).toordinal() for text in set(texts)}
    except ValueError:
        return None
    if "%y" in date_format and "%b" not in date_format and max(days.values()) - min(days.values()) > 366:
        return None  # another field was taken for the year
    return [days[text] for text in texts]


def extract_dates(names: Sequence[str]) -> Dates | None:
    """Find a date in each of the lower-case `names`, or return None."""
    names = [re.sub(rf"(?<![a-z]){WEEKDAY}(?![a-z])", "", name) for name in names]
    candidates = []
    for pattern, formats in DATE_PATTERNS:
        if matches := _search_all(pattern, names):
            parsed = {order: _parse_dates(matches, date_format) for order, date_format in formats.items()}
            if interpretations := {order: days for order, days in parsed.items() if days}:
                has_century = len(formats) < 3
                dates = Dates(interpretations, _remove_matches(matches), has_century)
                candidates.append((not has_century, matches[0].start(), dates))
    return min(candidates, key=lambda candidate: candidate[:2])[2] if candidates else None


def extract_times(names: Sequence[str]) -> tuple[list[float], list[str]] | None:
    """Find a time of day in each of the lower-case `names`.

    Returns:
        The seconds since midnight, and the names with "@" in place of the time; or None.
    """
    for pattern in (CLOCK_12_HOUR, CLOCK_24_HOUR, CLOCK_AFTER_DATE):
        seconds = []
        for match in (matches := _search_all(pattern, names)):
            hour, minute, second = (int(part or 0) for part in match.groups()[:3])
            fraction = 0.0
            if pattern == CLOCK_12_HOUR and hour <= 12:
                hour, fraction = hour % 12 + 12 * (match[5] == "p"), float(f"0.{match[4] or 0}")
            if hour < 24 and minute < 60 and second <= 60:
                seconds.append(3600 * hour + 60 * minute + second + fraction)
        if matches and len(seconds) == len(matches):
            return seconds, _remove_matches(matches)
    return None
