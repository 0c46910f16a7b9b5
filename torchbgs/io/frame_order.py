"""The temporal order of frames, inferred from their file names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from torchbgs.io.frame_names import extract_dates, extract_times

FRAME_ORDERS = ("auto", "name", "decimal", "day_first", "month_first", "rollover", "modified")
INTEGER, DECIMAL = r"(\d+)", r"(\d+(?:\.\d+)?)"
MAX_CAMERA_COUNT = 16
SECONDS_PER_DAY = 86_400


def get_natural_key(name: str, number_pattern: str = INTEGER) -> tuple[Decimal | str, ...]:
    """Return a sort key that ignores letter case and compares numbers by value."""
    parts = re.split(number_pattern, name.casefold())
    return tuple(Decimal(part) if index % 2 else part for index, part in enumerate(parts))


def _argsort(*columns: Sequence[Any]) -> list[int]:
    keys = list(zip(*columns))
    return sorted(range(len(keys)), key=keys.__getitem__)


def _create_ambiguity_error(cause: str, orders: Sequence[str]) -> ValueError:
    choices = " or ".join(f"frame_order={order}" for order in orders)
    return ValueError(f"the frame order is ambiguous, since {cause}: pass {choices}")


def _has_decimals(names: Sequence[str]) -> bool:
    """Return whether the digits after a point are a fraction (`0.05`), as opposed to a counter (`take1.10`)."""
    pairs = [pair for name in names for pair in re.findall(r"(\d+)\.(\d+)", name)[-1:]]
    fractions = [fraction for _, fraction in pairs if len(fraction) > 1]
    if len({len(fraction) for _, fraction in pairs}) < 2:
        return False  # both interpretations give the same order
    if any(fraction.startswith("0") for fraction in fractions):
        # A zero-padded counter only ever grows past its width.
        width = min(len(fraction) for _, fraction in pairs)
        padded = any(len(fraction) == width and fraction.startswith("0") for fraction in fractions)
        return not (padded and any(fraction.endswith("0") for fraction in fractions))
    if any(fraction.endswith("0") for fraction in fractions):
        return False
    integer_parts = {int(integer) for integer, _ in pairs}
    if len(integer_parts) > 1 or integer_parts == {0}:
        return True
    counters, decimals = ([Decimal(f"{prefix}{fraction}") for _, fraction in pairs] for prefix in ("", "0."))
    is_counter, is_decimal = (
        len({later - earlier for earlier, later in pairwise(sorted(values))}) == 1
        for values in (counters, decimals)
    )
    if is_counter == is_decimal and _argsort(counters) != _argsort(decimals):
        cause = f"the digits after the point in {'.'.join(pairs[0])} may be a fraction or a counter"
        raise _create_ambiguity_error(cause, ["decimal", "name"])
    return is_decimal


def _choose_dates(paths: Sequence[Path], names: list[str], order: str) -> tuple[list[int] | None, list[str]]:
    """Return the day number of each of the naturally sorted `names`, or None, and the names without their dates."""
    dates = extract_dates(names)
    if order in ("day_first", "month_first"):
        if dates is None or order not in dates.interpretations:
            raise ValueError(f"frame_order={order} requires such a date in every name, got {paths[0].name}")
        return dates.interpretations[order], dates.remainders
    if dates is None:
        return None, names
    orders = {name: _argsort(days) for name, days in dates.interpretations.items()}
    if not dates.has_century and not extract_times(dates.remainders):
        natural_order = list(range(len(names)))
        if all(indices == natural_order for indices in orders.values()):
            return None, names
        if extract_times(names) or re.search(r"\d{6}", names[0]):  # it may be a time or a counter
            orders["name"] = natural_order
    if len(set(map(tuple, orders.values()))) > 1:
        raise _create_ambiguity_error(f"the date in {paths[0].name} has several readings", list(orders))
    return next(iter(dates.interpretations.values())), dates.remainders


def _validate_single_camera(paths: Sequence[Path], names: Sequence[str], times: Sequence[Any]) -> None:
    """Reject names in which one number labels a camera, as in `gate1_000` and `gate2_000`."""
    matches = [list(re.finditer(DECIMAL, name)) for name in names]
    if len(set(map(len, matches))) > 1:
        return
    rows = [[Decimal(match[0]) for match in row] for row in matches]
    for column, match in enumerate(matches[0]):
        groups: dict[Decimal, list[tuple[Any, ...]]] = defaultdict(list)
        for index, (row, time) in enumerate(zip(rows, times)):
            groups[row[column]].append((*time, *row[:column], *row[column + 1 :], index))
        if not 1 < len(groups) <= MAX_CAMERA_COUNT or median(map(len, groups.values())) < 2:
            continue
        follows_letter = names[0][: match.start()][-1:].isalpha()
        follows_word = names[0][: match.start()].rstrip("-_ ")[-1:].isalpha()
        is_last = not re.search(r"[\d@]", names[0][match.end() :])
        for (_, first), (_, second) in pairwise(sorted(groups.items())):
            first_keys, second_keys = {key[:-1] for key in first}, {key[:-1] for key in second}
            restarts = min(second_keys) <= max(first_keys)
            overlaps = restarts and max(second_keys) >= min(first_keys)
            if is_last:
                is_label = follows_word and (bool(first_keys & second_keys) or (bool(times[0]) and overlaps))
            else:
                is_label = len(match[0]) <= 8 and (restarts if follows_letter else overlaps)
            if is_label:
                one, other = (paths[min(group)[-1]].name for group in (first, second))
                raise ValueError(
                    f"{one} and {other} begin different series: select one with frame_pattern=, such as "
                    f"'{_suggest_pattern(match)}', or join them with frame_order=name"
                )


def _suggest_pattern(label: re.Match[str]) -> str:
    """Return a glob pattern that keeps a camera's `label` and matches any other number."""
    parts = label.string[: label.start()], label.string[label.end() :]
    before, after = (re.sub(r"[\d@].*[\d@]|[\d@]", "*", part) for part in parts)
    return f"{before}{label[0]}{after}.*".replace("*.*", "*")


def _unwrap(values: Sequence[float], modulus: int, tolerance: float, order: str) -> Sequence[float]:
    """Add `modulus` to the values after a rollover, such as `IMG_9999` to `IMG_0001` or midnight."""
    ordered = sorted(set(values))
    if len(ordered) < 2:
        return values
    *other_gaps, (gap, first) = sorted((later - earlier, later) for earlier, later in pairwise(ordered))
    usual_gap = other_gaps[-1][0] if other_gaps else 0
    if order != "rollover":
        wraps = ordered[0] + modulus - ordered[-1] <= max(modulus / 100, min(usual_gap, tolerance))
        if not wraps or gap <= max(modulus / 20, 3 * usual_gap):
            return values
        if gap <= modulus / 2:
            cause = "the numbers in the names may wrap around to 0, or have a gap"
            raise _create_ambiguity_error(cause, ["rollover", "name"])
    return [value + modulus * (value < first) for value in values]


def _unwrap_counter(names: Sequence[str], order: str) -> Sequence[float] | None:
    """Return the unwrapped values of the names' only varying number, if it has a fixed width."""
    rows = [re.findall(INTEGER, name) for name in names]
    varying = [column for column in zip(*rows) if len(set(column)) > 1]
    if len(set(map(len, rows))) > 1 or len(varying) != 1 or len(set(map(len, varying[0]))) > 1:
        return None
    width = len(varying[0][0])
    if width < 3 and order != "rollover":
        return None
    return _unwrap(list(map(int, varying[0])), 10**width, 0, order)


def sort_frames(paths: Sequence[Path], order: str = "auto") -> list[Path]:
    """Sort the files of one series of frames by time.

    Args:
        paths: the files.
        order: "auto" recognizes counters and their rollover, decimals, dates and times of day. "day_first",
            "month_first", "decimal" and "rollover" resolve an ambiguity. "name" compares the integers in the
            names from left to right, and "modified" the modification times.

    Returns:
        A new list of `paths`, earliest first.

    Raises:
        ValueError: if the order is ambiguous, or the names belong to several cameras.
    """
    paths = sorted(paths, key=lambda path: (get_natural_key(path.stem), path.name))
    if order == "modified":
        return sorted(paths, key=lambda path: path.stat().st_mtime_ns)
    if order == "decimal":
        return sorted(paths, key=lambda path: get_natural_key(path.stem, DECIMAL))
    if order == "name" or len(paths) < 2:
        return paths
    names = [path.stem.casefold() for path in paths]
    days, names = _choose_dates(paths, names, order)
    columns: list[Sequence[Any]] = [days] if days else []
    if clock := extract_times(names):
        seconds, names = clock
        has_counter = (
            len({re.sub("@.*", "", name) for name in names}) > 1
        )  # it outranks a time without a date
        if days:
            columns.append(seconds)
        elif has_counter:
            _validate_single_camera(paths, names, list(zip(seconds)))
            columns += [[get_natural_key(name.partition("@")[0]) for name in names], seconds]
        else:
            columns.append(_unwrap(seconds, SECONDS_PER_DAY, 3600, order))
    _validate_single_camera(paths, names, list(zip(*columns)) or [()] * len(paths))
    if counters := _unwrap_counter(names, order):
        columns.append(counters)
    number_pattern = DECIMAL if _has_decimals(names) else INTEGER
    columns.append([get_natural_key(name, number_pattern) for name in names])
    return [paths[index] for index in _argsort(*columns)]
