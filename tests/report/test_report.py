import io
import shutil
from pathlib import Path

import matplotlib
import polars as pl
import pytest
from matplotlib.text import Text
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

import concilia as cc
from concilia.cli import app
from tests import fits

MODELS = ["<script>alert(1)</script>", r"$\frac{x^2$", "[bold]"]
LEVELS = {"north": "=1+1", "south": "$x^2$ <img src=x>", "east": "[/red]\x1b[2J", "west": "東京"}
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


def hostile(rows=3000):
    frame = pl.DataFrame(fits.columns(rows)).rename(dict(zip(fits.MODELS, MODELS, strict=True)))
    return frame.with_columns(pl.col("region").replace(LEVELS))


def command(folder, words, models=MODELS, rows=3000):
    hostile(rows).write_csv(folder / "scores.csv")
    name, *options = words.split()
    options += [word for model in models for word in ("--model", model)]
    to = ["--report", folder / "report.html"] if name in ("measure", "audit") else ["--out", folder]
    line = [name, folder / "scores.csv", "--group", "region", *options, *to]
    result = CliRunner().invoke(app, list(map(str, line)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.mark.parametrize(
    ("words", "models", "heading"),
    [
        ("measure", 3, "The most contested rows"),
        ("audit --label y --calibration", 1, "Errors by group"),
        ("reconcile --label y", 3, "The blend"),
        ("reconcile --label y --method pairwise", 3, "Round by round"),
        ("calibrate --label days --coverage 0.9", 1, "Group errors before and after"),
        ("effects --label gain --treatment treatment --propensity 0.5", 3, "Overlap"),
    ],
)
def test_a_report_works_offline_and_names_stay_text(words, models, heading, browser, tmp_path):
    printed = command(tmp_path, words, MODELS[:models])
    assert "\x1b" not in printed
    # Of the models, `measure` prints only the baseline.
    assert all(name in printed for name in MODELS[: 1 if words == "measure" else models])
    page, trouble = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("request", lambda request: trouble.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(str(what)))
    page.goto(address := (tmp_path / "report.html").as_uri())
    assert trouble == [address]
    assert heading in page.locator("h2").all_inner_texts()
    assert page.locator("script, img, a").count() == 0
    assert all(name in page.inner_text("main") for name in (*MODELS[:models], LEVELS["south"]))
    assert any(LEVELS["south"] in label for label in page.locator("svg text").all_text_contents())
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_size_of_a_report_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for rows in (3000, 90_000):
        command(tmp_path, "measure", rows=rows)
        sizes.append(Path(tmp_path / "report.html").stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]


@pytest.mark.parametrize("name", fits.FITS)
def test_every_fit_prints_and_plots(name):
    fitted = fits.fit(name, pl.DataFrame(fits.columns()))
    assert "What was changed?" in str(fitted)
    assert "<table>" in fitted._repr_html_()
    assert fitted.plot().axes
    unfitted = type(fitted)()
    assert str(unfitted) == f"{type(fitted).__name__}()"


def test_names_stay_text_in_plots_and_notebooks():
    found = cc.multiplicity(hostile()[MODELS])
    figure = found.plot()
    figure.savefig(io.BytesIO(), format="png")  # As a formula, one name would not even parse.
    assert any(MODELS[1] in text.get_text() for text in figure.findobj(Text))
    assert "<script>" not in found._repr_html_()
    assert "<script>" in str(found)


def test_the_users_matplotlib_settings_change_nothing():
    model = fits.fit("means", pl.DataFrame(fits.columns()))
    plain = model._repr_html_()
    settings = {"text.usetex": True, "axes.facecolor": "black", "font.size": 30, "axes.grid": True}
    with matplotlib.rc_context(settings | {"savefig.bbox": "tight", "svg.fonttype": "path"}):
        assert model._repr_html_() == plain
        figure = model.plot()
        figure.savefig(io.BytesIO())
        assert not any(text.get_usetex() for text in figure.findobj(Text))
        assert matplotlib.rcParams["font.size"] == 30
