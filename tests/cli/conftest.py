import pytest


@pytest.fixture
def no_charts(monkeypatch):
    """Drawing takes most of a small run's time, and has tests of its own."""
    monkeypatch.setattr("concilia.report.page.page", lambda document: "")
