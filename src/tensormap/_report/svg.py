"""Draw an overview. The picture stands alone in a notebook; the report restyles it by class."""

from __future__ import annotations

import html
import unicodedata
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from tensormap._report.layers import Placement, place, place_in_rows
from tensormap._report.palette import CRITICAL, OTHER
from tensormap._text import count, printable, shorten

if TYPE_CHECKING:
    from tensormap._report.overview import Link, Node, Overview

_WIDTH = 960  # pixels that the columns share, if they can
_MARGIN, _LETTER, _LINE = 14, 6.8, 20
_INK, _MUTED = "#14181f", "#6b7482"


class Grid(NamedTuple):
    """The size of a node, and the distance from one to the next, in pixels."""

    width: float
    height: float
    across: float
    down: float
    labelled: bool

    def x(self, column: int) -> float:
        return _MARGIN + column * self.across + self.width / 2

    def y(self, row: float) -> float:
        return _MARGIN + row * self.down


def escape(text: str) -> str:
    """A user's text as the content or the attribute of an HTML or SVG element."""
    return html.escape(printable(text)).replace("\n", "&#10;")


def to_svg(overview: Overview) -> str:
    nodes, links, grouped, caption = overview
    columns = max((node.column for node in nodes), default=0) + 1
    rows, heights, routes = _place(overview)
    grid = _grid(overview, columns, rows)
    width = max(grid.x(columns - 1) + grid.width / 2 + _MARGIN, 360)
    # The critical path goes on top.
    drawn = sorted(zip(links, routes, strict=True), key=lambda pair: pair[0].critical)
    parts = [_link(link, nodes[link.source].column, route, grid) for link, route in drawn]
    parts += [_node(node, row, grid, grouped) for node, row in zip(nodes, heights, strict=True)]
    legend, bottom = _legend([] if grid.labelled else nodes, width, grid.y(rows) + _LINE)
    parts += [legend, _text(_MARGIN, bottom, caption, f'class="note" fill="{_MUTED}"')]
    height = bottom + _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height:.0f}" '
        f'width="{width:.0f}" height="{height:.0f}" font-family="sans-serif" font-size="12">\n'
        '<rect class="paper" width="100%" height="100%" rx="8" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>"
    )


def _place(overview: Overview) -> Placement:
    nodes = overview.nodes
    columns, edges = [node.column for node in nodes], [link[:2] for link in overview.links]
    if not overview.grouped:
        return place(columns, edges)
    colours = list(dict.fromkeys(node.colour for node in nodes))  # a row for each name
    return place_in_rows(columns, [colours.index(node.colour) for node in nodes], edges)


def _grid(overview: Overview, columns: int, rows: float) -> Grid:
    nodes = overview.nodes
    if overview.grouped:
        labels = [label for node in nodes for label in (shorten(node.name), f"{node.size:,}")]
    else:
        labels = [f"{node.task} {shorten(node.name)}" for node in nodes]
    width = max(map(_text_width, labels), default=0) + 18
    across = min(max(_WIDTH / columns, width + 28), width + 90)
    if overview.grouped:
        return Grid(width, 38, across, 52, True)
    if columns * (width + 28) <= 1.2 * _WIDTH and rows <= 16:
        return Grid(width, 24, across, 34, True)
    down = min(max(360 / max(rows, 1), 7), 26)
    dot = max(0.7 * down, 6)
    return Grid(dot, dot, min(_WIDTH / columns, 120), down, False)


def _link(link: Link, column: int, route: list[float], grid: Grid) -> str:
    points = [(grid.x(column + step), grid.y(row)) for step, row in enumerate(route)]
    reach = grid.width / 2
    path = f"M{points[0][0]:.1f} {points[0][1]:.1f}"
    for (x0, y0), (x1, y1) in pairwise(points):
        middle = (x0 + x1) / 2
        path += f"H{x0 + reach:.1f}C{middle:.1f} {y0:.1f} {middle:.1f} {y1:.1f} "
        path += f"{x1 - reach:.1f} {y1:.1f}"
    if grid.labelled:
        path += "m-5 -3.5l5 3.5l-5 3.5"
    a, b = link.edge
    colour, width = (CRITICAL, 2) if link.critical else ("#b9c0cb", 1 if grid.width > 10 else 0.6)
    style = f'stroke="{colour}" stroke-width="{width}"'
    return (
        f'<g class="link{" critical" * link.critical}" data-edge="{a}-{b}" fill="none">'
        f'<title>task {b} follows task {a}</title><path class="line" d="{path}" {style}/>'
        f'<path d="{path}" stroke="#000" stroke-opacity="0" stroke-width="8"/></g>'  # easier to hit
    )


def _node(node: Node, row: float, grid: Grid, grouped: bool) -> str:
    x, y = grid.x(node.column), grid.y(row)
    title = f"{node.name}: {count(node.size, 'task') if grouped else f'task {node.task}'}"
    outline = f' stroke="{CRITICAL}" stroke-width="{min(grid.width / 6, 2):.1f}"' * node.critical
    box = (
        f'<rect x="{x - grid.width / 2:.1f}" y="{y - grid.height / 2:.1f}" '
        f'width="{grid.width:.1f}" height="{grid.height:.1f}" '
        f'rx="{7 if grid.labelled else grid.width / 2:.1f}" fill="{node.colour}"{outline}/>'
    )
    style = f'text-anchor="middle" fill="{_INK}"'
    if grouped:
        box += _text(x, y - 3, shorten(node.name), style)
        box += _text(x, y + 12, f"{node.size:,}", f'{style} font-weight="bold"')
    elif grid.labelled:
        box += _text(x, y + 4, f"{node.task} {shorten(node.name)}", style)
    return f'<g class="node" data-task="{node.task}"><title>{escape(title)}</title>{box}</g>'


def _legend(nodes: list[Node], width: float, y: float) -> tuple[str, float]:
    """A key to the colours, and the height of the line after it."""
    names = {node.colour: "others" if node.colour == OTHER else node.name for node in nodes}
    parts, x = [], float(_MARGIN)
    for colour, name in names.items():
        needed = _text_width(shorten(name)) + 30
        if x + needed > width:
            x, y = _MARGIN, y + _LINE
        parts.append(f'<circle cx="{x + 5:.1f}" cy="{y - 4:.1f}" r="5" fill="{colour}"/>')
        parts.append(_text(x + 14, y, shorten(name), f'class="note" fill="{_MUTED}"'))
        x += needed
    return "".join(parts), y + _LINE * bool(names)


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'


def _text_width(text: str) -> float:
    return _LETTER * sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)
