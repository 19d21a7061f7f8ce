import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tiny models gain nothing from threads, and idle ones spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("mechkit", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("mechkit")


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data and reference values, which may not enter the repository."""
    if "MECHKIT_SHARED" not in os.environ:
        pytest.skip("set MECHKIT_SHARED to the folder with the authors' data and the reference values")
    return Path(os.environ["MECHKIT_SHARED"])
