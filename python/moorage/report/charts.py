"""The kinds of chart, as Plotly figures. Plotly reads tags in labels, so every name goes through `as_text`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle, groupby
from typing import Any, NamedTuple

from moorage.report.page import Chart, as_text
from moorage.sim.result import NodeUse, Use

COLOURS = ("#1f6fb2", "#e08a00", "#0b9a6d", "#c4478f", "#6b4fbb", "#56b4e9", "#b8430b", "#596575")
"""A palette that stays distinguishable with the common kinds of colour blindness."""
_PALE, _GRID, _INK = "#b9d5ec", "#e9ecf0", "#1b2430"
_HEIGHT = 250
_COLOUR_BAR = {"thickness": 10, "lenmode": "pixels", "len": 200, "tickvals": [0, 50, 100], "ticksuffix": "%"}
_BELOW_RIGHT = {"orientation": "h", "x": 1, "xanchor": "right", "y": 0, "yanchor": "top"}
_LABEL_LENGTH = 44
_LABELLED_WIDTH = 0.1
"""The least fraction of the node map that a kind of node must fill to get a label."""


class Series(NamedTuple):
    """Named points. `errors` gives the half-width of each point's error bar."""

    name: str
    x: Sequence[float | str]
    y: Sequence[float]
    errors: Sequence[float] | None = None


class Axis(NamedTuple):
    """A chart's axis. `suffix` follows each tick value."""

    title: str = ""
    suffix: str = ""
    range: tuple[float, float] | None = None
    from_zero: bool = True


def lines(series: Sequence[Series], x: Axis, y: Axis, *, shaded: bool = False) -> Chart:
    """A line chart. With `shaded`, the area under the first series is filled and the other lines are thinner."""
    data = []
    for index, (each, colour) in enumerate(zip(series, cycle(COLOURS))):
        trace = _trace("scatter", each, line={"color": colour, "width": 1.3 if shaded and index else 2})
        trace["mode"] = "lines+markers" if each.errors or len(each.x) == 1 else "lines"
        if each.errors:
            trace["error_y"] = {"array": list(each.errors), "thickness": 1.2}
        if shaded and index == 0:
            trace |= {"fill": "tozeroy", "fillcolor": "rgba(31, 111, 178, 0.14)"}
        data.append(trace)
    return _figure(data, _axis(x), _axis(y), hovermode="x unified")


def columns(series: Sequence[Series], x: Axis, y: Axis) -> Chart:
    """Counts as upright bars, side by side where there are several series."""
    data = [_trace("bar", each, marker={"color": colour}) for each, colour in zip(series, cycle(COLOURS))]
    whole_ticks = {"dtick": 1} if all(count < 6 for each in series for count in each.y) else {}
    return _figure(data, _axis(x) | {"showgrid": False}, _axis(y) | whole_ticks, hovermode="x unified")


def intervals(points: Mapping[str, tuple[float, float]], x: Axis, colours: Mapping[str, str]) -> Chart:
    """A mean and its margin for each name, one under another."""
    data = [
        {
            "type": "scatter",
            "mode": "markers",
            "x": [mean],
            "y": [row],
            "error_x": {"array": [margin], "visible": margin > 0},
            "marker": {"color": colours[name], "size": 9},
            "hovertemplate": "%{x}<extra></extra>",
        }
        for row, (name, (mean, margin)) in enumerate(points.items())
    ]
    return _rows(data, list(points), _axis(x) | {"zeroline": True, "zerolinecolor": _INK}, showlegend=False)


def use_against_bounds(uses: Mapping[str, Use], x: Axis) -> Chart:
    """For each queue, a bar for its mean drawn over one for its peak, with marks at its guarantee and maximum."""

    def trace(kind: str, name: str, values: Sequence[float | None], **style: Any) -> dict[str, Any]:
        hover = f"{name} %{{x}}<extra></extra>"
        return {"type": kind, "name": name, "x": values, "y": list(range(len(uses))), "hovertemplate": hover, **style}

    means, peaks = [use.mean for use in uses.values()], [use.peak for use in uses.values()]
    bar = {"orientation": "h", "width": 0.32}
    data = [trace("bar", "Peak", peaks, marker={"color": _PALE}, **bar)] if peaks != means else []
    data.append(trace("bar", "Mean" if data else "Held", means, marker={"color": COLOURS[0]}, **bar))
    for name, bounds, symbol, colour in (
        ("Guarantee", [use.guaranteed for use in uses.values()], "diamond", COLOURS[1]),
        ("Maximum", [use.max for use in uses.values()], "line-ns", _INK),
    ):
        if any(bound is not None for bound in bounds):
            marker = {"symbol": symbol, "size": 13, "color": colour, "line": {"color": colour, "width": 2.5}}
            data.append(trace("scatter", name, bounds, mode="markers", marker=marker, cliponaxis=False))
    return _rows(data, list(uses), _axis(x), barmode="overlay", showlegend=True)


def node_map(nodes: Sequence[NodeUse]) -> Chart:
    """A heat map with a column for each node, and a row for its CPU and for each of its devices."""
    devices = max(len(node.gpu_percent) for node in nodes)
    places: list[NodeUse | None] = []
    kinds = {}
    for _, group in groupby(nodes, lambda node: (len(node.gpu_percent), node.gpu_model)):
        members = list(group)
        if len(members) >= _LABELLED_WIDTH * len(nodes):
            middle = len(places) + (len(members) - 1) / 2
            kinds[middle] = _label(_kind(members[0]))
        places += [*members, None]  # an empty column sets each kind apart
    places.pop()
    values = [[node.cpu_percent, *node.gpu_percent] if node else [] for node in places]
    names = [as_text(_nodes_name(node)) if node else "" for node in places]
    heatmap = {
        "type": "heatmap",
        "z": [[each[row] if row < len(each) else None for each in values] for row in range(devices + 1)],
        "y": ["CPU", *(f"GPU {index}" for index in range(devices))],
        "customdata": [names] * (devices + 1),
        "hovertemplate": "%{customdata}<br>%{y}: %{z}%<extra></extra>",
        "hoverongaps": False,
        "xgap": int(len(places) <= 80),
        "ygap": 1,
        "zmin": 0,
        "zmax": 100,
        "colorscale": [[0, "#fdf0d0"], [0.5, "#7fb9d4"], [1, "#123f73"]],
        "colorbar": {**_COLOUR_BAR, **_BELOW_RIGHT, "outlinewidth": 0},
    }
    plain = {"showgrid": False, "zeroline": False, "automargin": True, "fixedrange": True}
    x = {**plain, "tickvals": list(kinds), "ticktext": list(kinds.values()), "side": "top", "tickangle": 0}
    return _figure([heatmap], x, {**plain, "autorange": "reversed"}, height=min(120 + 18 * devices, 480))


def _nodes_name(node: NodeUse) -> str:
    others = f" and {node.nodes - 1:,} like it" if node.nodes > 1 else ""
    return f"{node.name}{others} ({_kind(node)})"


def _kind(node: NodeUse) -> str:
    return node.gpu_model or "GPU" if node.gpu_percent else "No GPU"


def _label(name: str) -> str:
    """Escape a name, and shorten a long one in the middle, since paths differ at their ends."""
    half = _LABEL_LENGTH // 2
    return as_text(name if len(name) <= _LABEL_LENGTH else f"{name[:half]}\N{HORIZONTAL ELLIPSIS}{name[-half:]}")


def _trace(kind: str, series: Series, **style: Any) -> dict[str, Any]:
    return {"type": kind, "name": _label(series.name), "x": list(series.x), "y": list(series.y), **style}


def _axis(axis: Axis) -> dict[str, Any]:
    return {
        "title": {"text": as_text(axis.title), "standoff": 8},
        "ticksuffix": axis.suffix,
        "hoverformat": ",.2~f",
        "rangemode": "tozero" if axis.from_zero else "normal",
        "gridcolor": _GRID,
        "zeroline": False,
        "automargin": True,
        "fixedrange": True,  # so that a finger on a chart scrolls the page
        **({"range": list(axis.range)} if axis.range else {}),
    }


def _rows(data: Sequence[Mapping[str, Any]], names: Sequence[str], x: Mapping[str, Any], **layout: Any) -> Chart:
    """A chart with a row for each name. Names go above their rows, so that they take no width on a narrow screen."""
    place = {"xref": "paper", "x": 0, "xanchor": "left", "yanchor": "bottom", "yshift": 7, "showarrow": False}
    labels = [{"text": _label(name), "y": row, "font": {"color": _INK}, **place} for row, name in enumerate(names)]
    y: dict[str, Any] = {"showticklabels": False, "dtick": 1, "gridcolor": _GRID, "zeroline": False, "fixedrange": True}
    y["range"] = [len(names) - 0.6, -0.75]
    return _figure(data, x, y, height=100 + 44 * len(names), annotations=labels, **layout)


def _figure(data: Sequence[Mapping[str, Any]], x: Mapping[str, Any], y: Mapping[str, Any], **layout: Any) -> Chart:
    defaults = {
        "height": _HEIGHT,
        "margin": {"l": 8, "r": 16, "t": 10, "b": 8},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#596575"},
        "legend": {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom", "traceorder": "normal"},
    }
    return {"data": list(data), "layout": {**defaults, "xaxis": dict(x), "yaxis": dict(y), **layout}}
