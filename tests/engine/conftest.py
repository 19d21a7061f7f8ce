import functools

import pytest

from tests.engine.helpers import start
from tests.tiny import ARCHITECTURES, save_tiny


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    return functools.cache(lambda architecture: save_tiny(architecture, tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="session")
def engine_of(folder_of):
    """Shared between tests, so not to be changed."""
    return functools.cache(lambda architecture: start(folder_of(architecture)))


@pytest.fixture(scope="session", params=ARCHITECTURES)
def engine(request, engine_of):
    return engine_of(request.param)


@pytest.fixture(scope="session")
def llama(engine_of):
    return engine_of("llama")
