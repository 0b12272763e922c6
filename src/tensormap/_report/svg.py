"""Draw an overview. The picture stands alone in a notebook; the report restyles it by class."""

from __future__ import annotations

import html
import unicodedata
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from tensormap._report.layers import Placement, place, place_in_rows
from tensormap._report.palette import FAILED, INK, NOT_RUN, OTHER
from tensormap._text import count, printable, shorten

if TYPE_CHECKING:
    from tensormap._report.overview import Link, Node, Overview

_WIDTH = 960  # pixels that the columns share, if they can
_MARGIN, _LETTER, _LINE = 14, 6.8, 20
_MUTED, _EDGE = "#5f6978", "#8891a0"
_KEYS = {OTHER: "others", FAILED: "failed"}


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


def to_svg(overview: Overview, alone: bool = True) -> str:
    """Unless it stands `alone`, it has no key and no caption: the page has its own."""
    nodes, links, grouped, caption = overview
    columns = max((node.column for node in nodes), default=0) + 1
    rows, heights, routes = _place(overview)
    grid = _grid(overview, columns, rows)
    width = max(grid.x(columns - 1) + grid.width / 2 + _MARGIN, 360 * alone)
    # The critical path goes on top.
    drawn = sorted(zip(links, routes, strict=True), key=lambda pair: pair[0].critical)
    parts = [_link(link, nodes[link.source].column, route, grid) for link, route in drawn]
    parts += [_node(node, row, grid, grouped) for node, row in zip(nodes, heights, strict=True)]
    bottom = grid.y(rows)
    if alone:
        legend, bottom = _legend([] if grid.labelled else nodes, width, bottom + _LINE)
        parts += [legend, _text(_MARGIN, bottom, caption, f'fill="{_MUTED}"')]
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
    kinds = [(node.status, node.name) for node in nodes]
    rows = list(dict.fromkeys(kinds))  # one for each name and outcome
    return place_in_rows(columns, list(map(rows.index, kinds)), edges)


def _grid(overview: Overview, columns: int, rows: float) -> Grid:
    nodes = overview.nodes
    labels = [line for node in nodes for line in _label(node, overview.grouped)]
    width = max(map(_text_width, labels), default=0) + 18
    across = min(max(_WIDTH / columns, width + 28), width + 90)
    if overview.grouped:
        return Grid(width, 38, across, 52, True)
    if columns * (width + 28) <= 1.2 * _WIDTH and rows <= 16:
        return Grid(width, 24, across, 34, True)
    down = min(max(360 / max(rows, 1), 7), 26)
    dot = max(0.7 * down, 6)
    return Grid(dot, dot, min(_WIDTH / columns, 120), down, False)


def _label(node: Node, grouped: bool) -> list[str]:
    if grouped:
        return [shorten(node.name), f"{node.size:,} {node.status}".rstrip()]
    return [f"{node.task} {shorten(node.name)}" + f" ({node.status})" * bool(node.status)]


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
    colour, width = (INK, 2.2) if link.critical else (_EDGE, 1 if grid.width > 10 else 0.6)
    style = f'stroke="{colour}" stroke-width="{width}"'
    return (
        f'<g class="link{" critical" * link.critical}" data-edge="{a}-{b}" fill="none">'
        f'<title>task {b} follows task {a}</title><path class="line" d="{path}" {style}/></g>'
    )


def _node(node: Node, row: float, grid: Grid, grouped: bool) -> str:
    x, y = grid.x(node.column), grid.y(row)
    title = f"{node.name}: {count(node.size, 'task') if grouped else f'task {node.task}'}"
    title += f" ({node.status})" * bool(node.status)
    width, height = grid.width, grid.height
    radius = 7 if grid.labelled else width / 2
    paint, ink = f'fill="{node.colour}"', INK
    if node.status == "failed":  # and square, for those who cannot tell red
        ink, radius = "#fff", 0
        width, height = max(width, 11), max(height, 11)
    elif node.status in NOT_RUN:
        paint = f'fill="#fff" stroke="{_MUTED}"' + ' stroke-dasharray="4 2"' * grid.labelled
    elif node.critical:
        paint += f' stroke="{INK}" stroke-width="{min(width / 6, 2):.1f}"'
    box = (
        f'<rect x="{x - width / 2:.1f}" y="{y - height / 2:.1f}" width="{width:.1f}" '
        f'height="{height:.1f}" rx="{radius:.1f}" {paint}/>'
    )
    style = f'text-anchor="middle" fill="{ink}"'
    if grouped:
        name, size = _label(node, grouped)
        box += _text(x, y - 3, name, style) + _text(x, y + 12, size, f'{style} font-weight="bold"')
    elif grid.labelled:
        box += _text(x, y + 4, _label(node, grouped)[0], style)
    state = node.status or "critical" * node.critical
    return (
        f'<g class="node" data-task="{node.task}" data-state="{state}">'
        f"<title>{escape(title)}</title>{box}</g>"
    )


def _legend(nodes: list[Node], width: float, y: float) -> tuple[str, float]:
    """A key to the colours, and the height of the line after it."""
    names = {}
    for node in nodes:
        if node.status in NOT_RUN:
            names[f'fill="#fff" stroke="{_MUTED}"'] = "not run"
        else:
            names[f'fill="{node.colour}"'] = _KEYS.get(node.colour, shorten(node.name))
    parts, x = [], float(_MARGIN)
    for paint, name in names.items():
        needed = _text_width(name) + 30
        if x + needed > width:
            x, y = _MARGIN, y + _LINE
        parts.append(f'<circle cx="{x + 5:.1f}" cy="{y - 4:.1f}" r="5" {paint}/>')
        parts.append(_text(x + 14, y, name, f'fill="{_MUTED}"'))
        x += needed
    return "".join(parts), y + _LINE * bool(names)


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'


def _text_width(text: str) -> float:
    return _LETTER * sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)
