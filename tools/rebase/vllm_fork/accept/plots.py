"""The report's plots. Only this module needs matplotlib, and only when there is something to draw."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from vllm_fork.accept.checks import decode
from vllm_fork.accept.checks.comparison import number
from vllm_fork.accept.records import CheckRecord
from vllm_fork.accept.replies import Json
from vllm_fork.packages.toolbox import require

Bars = dict[str, tuple[list[float], list[float]]]  # Each arm's boots, by label.

CAPTIONS = {
    "decode.png": "Decode throughput as a ratio to the baseline. A dot is one pair of boots.",
    "speed.png": "Speed for each kind of sampling. A bar is the median, and a dot is one boot.",
    "start.png": "Start-up and first use. A bar is the median, and a dot is one boot.",
}
_COLOURS = ("#9aa5b1", "#2b7bba")
_SPEED = {"throughput": "Throughput", "time-to-first-token": "First token", "token-gaps": "Median gap"}


@dataclass(frozen=True)
class Panel:
    title: str
    bars: Bars


def _boots(figures: Sequence[Json], label: str) -> Bars:
    return {figure[label]: (figure["a_boots"], figure["b_boots"]) for figure in figures}


def first_use_bars(figures: Sequence[Json]) -> Bars:
    """A median over cold and warm boots would lie where no boot does."""
    bars: Bars = {}
    for figure in figures:
        for key in ("first", "later"):
            sides = bars.setdefault(f"{key}, {figure['warmth']}", ([], []))
            sides["ab".index(figure["arm"])].append(figure[key])
    return bars


def _rows(checks: Sequence[CheckRecord], prefix: str) -> tuple[list[list[Panel]], list[Panel]]:
    """One profile's panels: a row of speeds for each batch size, and a row on start-up."""
    figures = {check["check"]: check["figures"] for check in checks if check.get("figures")}
    speed: dict[int, list[Panel]] = {}
    for name in (name for name in _SPEED if name in figures):
        for width in dict.fromkeys(figure["width"] for figure in figures[name] if figure["width"]):
            own = [figure for figure in figures[name] if figure["width"] == width]
            title = f"{prefix}{_SPEED[name]}, {width} at once ({own[0]['unit']})"
            speed.setdefault(width, []).append(Panel(title, _boots(own, "variant")))
    start = []
    if "boot-time" in figures:
        start.append(Panel(f"{prefix}Boot (seconds)", _boots(figures["boot-time"], "label")))
    for name in (name for name in ("first-request", "first-batch") if name in figures):
        title = f"{prefix}Top-p, {name.replace('-', ' ')} (tokens/s)"
        start.append(Panel(title, first_use_bars(figures[name])))
    return list(speed.values()), start


def _draw_panel(axes: Any, panel: Panel) -> None:
    for row, arms in enumerate(panel.bars.values()):
        for boots, colour, place in zip(arms, _COLOURS, (row - 0.2, row + 0.2), strict=True):
            if boots:
                axes.barh(place, median(boots), height=0.38, color=colour)
                axes.plot(boots, [place] * len(boots), ".", color="#222222", markersize=4)
                beside = {"xytext": (5, 0), "textcoords": "offset points", "va": "center", "fontsize": 8}
                axes.annotate(number(median(boots)), (max(boots), place), **beside)
    axes.set_yticks(range(len(panel.bars)), list(panel.bars), fontsize=9)
    axes.tick_params(axis="x", labelsize=8)
    axes.set_title(panel.title, fontsize=10, loc="left")
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.spines[["top", "right"]].set_visible(False)


def _draw(rows: list[list[Panel]], names: Sequence[str]) -> bytes:
    columns = max(map(len, rows))
    size = (4.2 * columns, 0.4 + sum(0.8 + 0.45 * len(row[0].bars) for row in rows))
    figure = require("matplotlib.figure").Figure(figsize=size, layout="constrained")
    for at, row in enumerate(rows):
        for column, panel in enumerate(row):
            _draw_panel(figure.add_subplot(len(rows), columns, at * columns + column + 1), panel)
    patches = [require("matplotlib.patches").Patch(color=colour) for colour in _COLOURS]
    figure.legend(patches, names, loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(image := io.BytesIO(), format="png", dpi=90, metadata={"Software": None})
    return image.getvalue()


def _draw_ratios(figures: dict[str, Json], names: Sequence[str]) -> bytes:
    plot = require("matplotlib.figure").Figure(figsize=(8, 0.9 + 0.46 * len(figures)), layout="constrained")
    axes = plot.add_subplot()
    for row, figure in enumerate(figures.values()):
        pairs = []
        if figure["paired"]:
            pairs = [b / a for a, b in zip(figure["a_boots"], figure["b_boots"], strict=True)]
        axes.barh(row, figure["ratio"], height=0.62, color=_COLOURS[1])
        axes.plot(pairs, [row] * len(pairs), ".", color="#222222", markersize=4)
        end = max(1, figure["ratio"], *pairs)
        beside = {"xytext": (6, 0), "textcoords": "offset points", "va": "center", "fontweight": "bold"}
        axes.annotate(f"{figure['ratio']:.2f}x", (end, row), **beside)
    axes.axvline(1, color="#222222", linewidth=1, linestyle="--")
    axes.set_yticks(range(len(figures)), [textwrap.fill(label, 40) for label in figures], parse_math=False)
    axes.tick_params(axis="y", length=0)
    axes.set_xlabel(f"Decode throughput of {names[1]} ({names[0]} = 1)")
    axes.invert_yaxis()
    axes.margins(x=0.14)
    axes.spines[["top", "right"]].set_visible(False)
    plot.savefig(image := io.BytesIO(), format="png", dpi=110, metadata={"Software": None})
    return image.getvalue()


def _ratios(checks: Sequence[CheckRecord]) -> dict[str, Json]:
    measured = [check for check in checks if check["check"] == decode.NAME and check["figures"]]
    ratios: dict[str, Json] = {}
    for check in measured:
        prefix = f"{check['profile']}: " if len(measured) > 1 else ""
        ratios |= {prefix + figure["label"]: figure for figure in check["figures"]}
    return ratios


def draw_plots(checks: Sequence[CheckRecord], names: Sequence[str]) -> dict[str, bytes]:
    """Raises ForkError or ImportError if matplotlib cannot be had."""
    profiles = list(dict.fromkeys(check["profile"] for check in checks if "profile" in check))
    files: dict[str, list[list[Panel]]] = {name: [] for name in CAPTIONS}
    for profile in profiles:
        own = [check for check in checks if check.get("profile") == profile]
        speed, start = _rows(own, f"{profile}: " if len(profiles) > 1 else "")
        files["speed.png"] += speed
        if start:
            files["start.png"].append(start)
    plots = {}
    if ratios := _ratios(checks):
        plots["decode.png"] = _draw_ratios(ratios, names)
    return plots | {name: _draw(rows, names) for name, rows in files.items() if rows}
