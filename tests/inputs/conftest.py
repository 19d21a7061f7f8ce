import pytest


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file whose suffix says nothing about its format."""

    def write(content, name="input.dat"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
