"""The report as one self-contained HTML page."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ditto.evaluation.checks.tasks import lost_tasks
from ditto.report.contents import loop_curve, sampled, sections
from ditto.report.figures import png
from ditto.report.headline import compared, headlines
from ditto.storage import Json, write_atomically

_SHOWN_PROMPTS = 12


def write_page(results: Json, path: Path) -> None:
    environment = Environment(
        loader=PackageLoader("ditto", "report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["embedded"] = lambda figure: "data:image/png;base64," + b64encode(png(figure)).decode()
    before, after = compared(results)
    page = environment.get_template("page.html.jinja").render(
        results=results,
        headlines=headlines(results),
        curve=loop_curve(results),
        after=after,
        lost=lost_tasks(before, after) if before and after else [],
        sections=sections(results),
        sampled=sampled(results),
        shown=_SHOWN_PROMPTS,
    )
    write_atomically(path, page)
