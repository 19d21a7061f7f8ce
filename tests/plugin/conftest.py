import pytest

from tests.plugin.helpers import Kit, Project, write_tasks, write_triplets
from tests.tiny import save_tiny


@pytest.fixture(scope="session")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    return Kit(
        tuned=save_tiny("llama", folder / "tuned-7b"),
        base=save_tiny("llama", folder / "pretrained", seed=1, chat=False),
        larger=save_tiny("llama", folder / "tuned-12b", seed=2),
        triplets=write_triplets(folder / "triplets.jsonl"),
        tasks=write_tasks(folder / "tasks.csv"),
    )


@pytest.fixture
def project(tmp_path, kit):
    return Project(tmp_path, kit.tuned)
