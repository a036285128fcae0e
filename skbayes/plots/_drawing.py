"""The styling that all plots share: colors, labels, legends and intervals."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.transforms import offset_copy

from skbayes._estimators.parameters import get_interval_levels

# Okabe and Ito's palette. Markers differ too, and repeat with another period.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvPX*<>"
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
REFERENCE_LINE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": "--", "zorder": 1}
LINE_HEIGHT = 1.3  # in font sizes
PANEL_INCHES, MAX_HORIZONTAL_LABEL_INCHES = 2.3, 10


def get_series_style(index: int) -> dict[str, Any]:
    return {"color": COLORS[index % len(COLORS)], "marker": MARKERS[index % len(MARKERS)]}


def get_axes(ax: Axes | None, width: float = 6.4, height: float = 4.4) -> Axes:
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def wrap_label(label: Any, width: int) -> str:
    return textwrap.fill(str(label), width, break_on_hyphens=False)


def format_percent(prob: float) -> str:
    return f"{100 * prob:g}%"


def label_axes(ax: Axes, x: str, y: str = "", y_detail: str = "") -> None:
    ax.set_xlabel(wrap_label(x, 60), **LITERAL_TEXT)
    ax.set_ylabel(wrap_label(y, 40) + (y_detail and f"\n({y_detail})"), **LITERAL_TEXT)


def add_legend(
    ax: Axes, handles: Sequence[Any], labels: Iterable[Any], title: str = "", below: bool = False
) -> None:
    """The legend is outside the axes if the figure has a layout engine to reserve the space."""
    labels = [wrap_label(label, 26) for label in labels]
    figure: Any = ax.get_figure(root=True)
    placement: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    if figure.get_layout_engine() is None:
        placement = {"loc": "best"}
    elif below:
        label_box: Any = ax.xaxis.get_tightbbox() or ax.bbox
        offset = 4 + (ax.bbox.y0 - label_box.y0) * 72 / figure.dpi
        placement |= {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, 0),
            "bbox_transform": offset_copy(ax.transAxes, figure, y=-offset, units="points"),
            "ncols": _count_legend_columns(ax, labels),
            "borderaxespad": 0,
        }
    legend = ax.legend(handles, labels, title=wrap_label(title, 26), fontsize="small", **placement)
    for text in (*legend.get_texts(), legend.get_title()):
        text.update(LITERAL_TEXT)


def _count_legend_columns(ax: Axes, labels: list[str]) -> int:
    """One row if the legend's entries fit in one, else as many columns as do."""
    widths = [30 + 5 * min(len(label), 26) for label in labels]
    available_width = ax.bbox.width * 72 / ax.figure.dpi
    return (
        len(labels)
        if sum(widths) <= available_width
        else max(int(available_width / max(widths)), 2)
    )


def create_row_axes(
    ax: Axes | None, labels: Iterable[Any], series_count: int = 1, width: float = 5.6
) -> Axes:
    """Axes with a row per label, first on top. A new figure is as tall as its labels need."""
    labels = [wrap_label(label, 48) for label in labels]
    lines = [label.split("\n") for label in labels]
    font_size, max_line_count = 9.0, max(map(len, lines))
    height = len(labels) * max(LINE_HEIGHT * font_size * max_line_count + 2, 8 * series_count + 6)
    max_line_length = max(len(line) for label in lines for line in label)
    if ax is None:
        ax = get_axes(None, width + max_line_length * font_size / 120, 1.8 + height / 72)
    else:
        font_size = min(
            font_size, ax.bbox.height * 72 / ax.figure.dpi / len(labels) / max_line_count / 1.4
        )
    ax.set_yticks(range(len(labels)), labels, fontsize=font_size, **LITERAL_TEXT)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.locator_params(axis="x", nbins=6)
    for row in range(1, len(labels), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", linewidth=0, zorder=0)
    return ax


def create_panels(ax: Axes | None, labels: list[Any]) -> tuple[Axes, list[Axes]]:
    """A grid of axes inside `ax`, which keeps only its labels. They need equal limits."""
    column_count = len(labels) if len(labels) <= 3 else math.ceil(math.sqrt(len(labels)))
    row_count = math.ceil(len(labels) / column_count)
    ax = get_axes(ax, 0.9 + PANEL_INCHES * column_count, 0.7 + PANEL_INCHES * row_count)
    ax.set(frame_on=False, xticks=[], yticks=[])
    ax.xaxis.labelpad, ax.yaxis.labelpad = 18, 34
    titles = [wrap_label(label, 28) for label in labels]
    height = 0.88 - 0.08 * min(max(title.count("\n") for title in titles), 4)
    panels = []
    for position, title in enumerate(titles):
        row, column = divmod(position, column_count)
        corner = column / column_count, 1 - (row + 1) / row_count
        panel = ax.inset_axes((*corner, 0.92 / column_count, height / row_count))
        is_lowest = position + column_count >= len(labels)
        panel.tick_params(labelsize=8, labelleft=column == 0, labelbottom=is_lowest)
        panel.set_title(title, fontsize=9, pad=3, **LITERAL_TEXT)
        panels.append(panel)
    return ax, panels


def create_level_axes(ax: Axes | None, levels: Sequence[Any]) -> Axes:
    """A new figure is large enough for `label_levels` to label every level, within limits."""
    labels = list(map(str, levels))
    word_length = max((len(word) for label in labels for word in label.split()), default=0)
    if (width := len(labels) * (word_length + 1) / 6.3) <= MAX_HORIZONTAL_LABEL_INCHES:
        return get_axes(ax, max(width, 6.4))
    length = max(map(len, labels))
    width = len(labels) * (0.23 + 0.28 * (length // 24))
    return get_axes(ax, float(np.clip(width, 6.4, 20)), 4.4 + min(length, 24) / 18)


def label_levels(ax: Axes, levels: Sequence[Any], width_fraction: float = 0.7) -> None:
    """Label x = 0, 1, 2, ...: wrapped if that fits, else rotated, skipping labels that overlap."""
    labels = [f"{level:.6g}" if isinstance(level, float) else str(level) for level in levels]
    width = width_fraction * ax.bbox.width * 72 / ax.figure.dpi
    max_word_length = int(width / len(labels) / 6)
    if all(len(word) <= max_word_length for label in labels for word in label.split()):
        labels = [wrap_label(label, max(max_word_length, 1)) for label in labels]
        step, font_size, rotation = 1, 9, 0
    else:
        labels, font_size, rotation = [wrap_label(label, 24) for label in labels], 8, 90
        max_label_width = font_size * (
            1.1 + LINE_HEIGHT * max(label.count("\n") for label in labels)
        )
        step = int(np.ceil(len(labels) * max_label_width / width))
    positions = range(0, len(labels), step)
    ax.set_xticks(positions, labels[::step], fontsize=font_size, rotation=rotation, **LITERAL_TEXT)


def format_date_axis(axis: Any) -> None:
    """For coordinates in Unix days."""
    axis.set_major_locator(locator := AutoDateLocator())
    axis.set_major_formatter(ConciseDateFormatter(locator))


def label_rows_right(ax: Axes, labels: Sequence[str]) -> None:
    """A second column of labels for `create_row_axes`."""
    axis, font_size = ax.secondary_yaxis("right"), ax.get_yticklabels()[0].get_fontsize()
    axis.set_ticks(range(len(labels)), labels, fontsize=font_size, color="0.35", **LITERAL_TEXT)
    axis.tick_params(length=0)


def compute_dodge_offset(index: int, count: int) -> float:
    """How far to shift one of several series that share a row."""
    return (index - (count - 1) / 2) * 0.8 / count


def compute_interval(draws: np.ndarray, prob: float) -> np.ndarray:
    """The two ends of the central interval over the last axis, along a new first axis."""
    return np.quantile(draws, get_interval_levels(prob), axis=-1)


def draw_intervals(ax: Axes, rows: Any, draws: Any, prob: float, series: int) -> Any:
    """For each row of `draws`, its mean, a thick 50% interval and a thin `prob` one."""
    style = get_series_style(series)
    for level, width in ((prob, 1.2), (0.5, 3.5)):
        low, high = np.transpose([compute_interval(row, level) for row in draws])
        ax.hlines(rows, low, high, color=style["color"], linewidth=width)
    means = [row.mean() for row in draws]
    return ax.plot(means, rows, linestyle="", markersize=5, mfc="white", **style)[0]


def add_note(ax: Axes, text: str) -> None:
    """Report what the plot omits."""
    if text:
        ax.set_title(text, loc="right", fontsize="small", color="0.35", **LITERAL_TEXT)
