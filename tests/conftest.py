import pytest
from hypothesis import HealthCheck, settings

from concilia.engine import passes

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def block_rows(monkeypatch):
    """Call it with the number of rows that a block should have."""
    return lambda rows: monkeypatch.setattr(passes, "BLOCK_ROWS", rows)
