"""A document as one self-contained HTML page, or as a fragment for a notebook."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from concilia.report.charts import svg
from concilia.report.document import Document
from concilia.report.words import grid, printable

MOST_ROWS = 20  # Of a table or a list, so that the page's size depends on nothing in the input.


def page(document: Document) -> str:
    return _template("page.html").render(document=document)


def fragment(document: Document) -> str:
    return _template("fragment.html").render(document=document)


@cache
def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("concilia.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"svg": svg, "grid": grid, "printable": printable}
    environment.globals["most_rows"] = MOST_ROWS
    return environment.get_template(name)
