from pathlib import Path

import pytest
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party benchmark samples and expected values, beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs third-party benchmark samples in ../shared, which we may not ship")
    return SHARED
