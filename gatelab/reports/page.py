"""report.html: one file that has no script, fetches nothing and contains no sample."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import jinja2

from gatelab.analysis.verdict import Verdict
from gatelab.reports.figures.canvas import PAGE_LAYOUT
from gatelab.reports.figures.registry import FIGURE_KINDS, FigureKind, list_series_labels
from gatelab.reports.summary import Section
from gatelab.studies.study import Study
from gatelab.utils.digests import compute_digest

# A panel takes about 50 ms to draw, so later sections get summary figures only, and then none.
MAX_DETAILED_SECTIONS = 4
MAX_ILLUSTRATED_SECTIONS = 8


def render_page(study: Study, verdict: Verdict, sections: Sequence[Section]) -> str:
    """Return the HTML of report.html. If the study's page has the same inputs, it is not drawn again."""
    name, path = study.directory.resolve().name, study.directory / "report.html"
    texts = [(s.title, s.headline, s.warnings, s.notes, repr(s.tables)) for s in sections]
    digest = compute_digest(name, [record.key for record in verdict.records], texts, _compute_source_digest())
    if path.is_file() and digest in (page := path.read_text(encoding="utf-8", errors="replace")):
        return page
    labels = list_series_labels(sections)
    parts = [
        (section, list(_render_figures(section, index, labels))) for index, section in enumerate(sections)
    ]
    environments = {repr(r.environment): r.environment for r in verdict.records if r.environment}
    return render_template(
        "page",
        title=f"{name}: gatelab's verdict",
        has_misroutes=any(row.load for board in verdict.leaderboards for row in board.rows),
        digest=digest,
        parts=parts,
        environments=environments.values(),
        detailed_count=MAX_DETAILED_SECTIONS,
    )


def render_fragment(sections: Sequence[Section]) -> str:
    """Return unstyled HTML for a notebook, with each section's sentences and first table."""
    return render_template("notebook", sections=sections)


def _render_figures(section: Section, index: int, labels: list[str]) -> Iterator[tuple[FigureKind, str]]:
    for kind in FIGURE_KINDS.values():
        is_included = index < (MAX_ILLUSTRATED_SECTIONS if kind.is_summary else MAX_DETAILED_SECTIONS)
        if is_included and (figure := kind.create_figure(section.subject, PAGE_LAYOUT, labels)):
            yield kind, figure.render_svg()


@cache
def _compute_source_digest() -> str:
    """Return a digest of the code and templates that draw the page."""
    paths = [path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".jinja", ".css")]
    return compute_digest([path.read_text(encoding="utf-8") for path in sorted(paths)])


@cache
def _create_environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("gatelab.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_template(template_name: str, **context: object) -> str:
    """Render `templates/TEMPLATE_NAME.jinja`, escaping every value of `context`."""
    return _create_environment().get_template(f"{template_name}.jinja").render(context)
