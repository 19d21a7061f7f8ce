import shutil

import pytest

from tests.tiny import save_tiny


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """A tiny Llama that no test changes."""
    return save_tiny("llama", tmp_path_factory.mktemp("llama"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")
