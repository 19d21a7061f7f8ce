import gc

import pytest

from tests.subject.helpers import subject_of
from tests.tiny import save_tiny


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return save_tiny("llama", tmp_path_factory.mktemp("llama"))


@pytest.fixture
def subject(llama, tmp_path):
    return subject_of(llama, tmp_path / "cache")


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    gc.freeze()  # Each unloading collects garbage, which is slow with transformers loaded.
    yield
    gc.unfreeze()
