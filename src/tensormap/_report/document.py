"""Fill in the report's page, and inline its style, scripts and data."""

from __future__ import annotations

import base64
import json
import zlib
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING

from tensormap._recording import collector_paused
from tensormap._report import sections
from tensormap._report.output import replacing
from tensormap._report.overview import overview
from tensormap._report.palette import make_palette
from tensormap._report.payload import payload
from tensormap._report.summary import summarise
from tensormap._report.svg import escape, to_svg

if TYPE_CHECKING:
    from os import PathLike

    from tensormap._graph.analysis import Analysis

# They become one module, in this order, so each may use what those before it define.
_SCRIPTS = "dom model reason arrays raster figure details timeline viewport graph search main"


@collector_paused()
def save_report(analysis: Analysis, path: str | PathLike[str], title: str) -> None:
    with replacing(path) as file:
        summary, palette = summarise(analysis), make_palette(analysis)
        picture = overview(analysis, palette)
        data = json.dumps(payload(analysis, palette), separators=(",", ":")).encode()
        page = Template(_source("report.html")).substitute(
            title=escape(title),
            settings=sections.settings(analysis),
            outcome="has-failed" if summary.failures else "",
            headline=escape(summary.headline),
            subhead=escape(summary.subhead),
            failures=sections.failure_items(analysis.tasks, summary.failures),
            figures=sections.figures(analysis, summary.usage),
            usage=sections.usage_bar(summary.usage) if summary.usage else "",
            findings="\n".join(map(sections.finding_item, summary.findings)),
            picture=to_svg(picture, alone=False),
            picture_kind="groups" if picture.grouped else "tasks",
            caption=picture.caption,
            times=sections.times_table(analysis, summary.times, palette),
            style=_source("report.css"),
            theme=_source("theme.js"),
            data=base64.b64encode(zlib.compress(data, 3)).decode(),
            script="\n".join(_source(f"{name}.js") for name in _SCRIPTS.split()),
        )
        file.write(page)


def _source(name: str) -> str:
    return (files("tensormap._report") / "page" / name).read_text(encoding="utf-8")
