"""Bar charts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

WIDTH, LEFT, TOP, BOTTOM = 420, 52, 10, 170
MAX_LABELS = 6


@dataclass(frozen=True)
class Series:
    name: Any
    #: Its class in the style sheet.
    style: str
    values: Sequence[float | None]


@dataclass(frozen=True)
class Column:
    x: float
    middle: float
    label: str
    is_labelled: bool
    #: The value of each series, as text.
    readings: list[tuple[Any, str]]
    #: Style, top and height.
    bars: list[tuple[str, float, float]]


@dataclass(frozen=True)
class Chart:
    title: Any
    series: Sequence[Series]
    columns: list[Column]
    bar_width: float
    #: Height on the page, and text.
    ticks: list[tuple[float, str]]


def bars(
    title: Any,
    labels: Sequence[str],
    series: Sequence[Series],
    write: Callable[[Any], str],
    *,
    stacked: bool = True,
    least_step: float = 0,
) -> Chart:
    """Series that are not stacked are drawn over one another, so give the tallest first."""
    table = [[each.values[index] for each in series] for index in range(len(labels))]
    tallest = max((sum if stacked else max)([value or 0 for value in row]) for row in table)
    step = max(_round_step(tallest / 4), least_step) if tallest else 1
    steps = max(math.ceil(tallest / step), 1)
    scale, slot = (BOTTOM - TOP) / (steps * step), (WIDTH - LEFT) / len(labels)
    every = math.ceil(len(labels) / MAX_LABELS) if len(labels) > 7 else 1
    columns = []
    for index, (label, row) in enumerate(zip(labels, table, strict=True)):
        floor, drawn = float(BOTTOM), []
        for each, value in zip(series, row, strict=True):
            if value:
                height = max(value * scale, 1)
                drawn.append((each.style, round(floor - height, 1), round(height, 1)))
                floor -= height if stacked else 0
        readings = [(each.name, write(value)) for each, value in zip(series, row, strict=True) if value is not None]
        x = LEFT + index * slot
        columns.append(
            Column(round(x + slot * 0.12, 1), round(x + slot / 2, 1), label, not index % every, readings, drawn)
        )
    ticks = [(round(BOTTOM - index * step * scale, 1), write(index * step)) for index in range(steps + 1)]
    return Chart(title, series, columns, round(slot * 0.76, 1), ticks)


def _round_step(least: float) -> float:
    power: float = 10 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
