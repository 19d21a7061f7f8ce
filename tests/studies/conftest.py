import pytest
from mechkit.studies.bench import Bench
from mechkit.studies.protocol import Protocol
from mechkit.studies.specimen import Specimen
from safetensors.torch import load_file, save_file

from fixtures.framing import testbed
from mechkit import Study
from mechkit.models.devices import Placement
from mechkit.store.store import Store
from tests.studies import material
from tests.tiny import save_tiny


@pytest.fixture(scope="session")
def gemma(tmp_path_factory):
    """Seven layers with post-norms and a soft-cap, whose shifts lie on both sides of the stability cuts."""
    options = {"num_hidden_layers": 7, "num_attention_heads": 8, "sliding_window": 512}
    folder = save_tiny("gemma2", tmp_path_factory.mktemp("gemma"), final_logit_softcapping=60.0, **options)
    weights = load_file(folder / "model.safetensors")
    weights["model.norm.weight"] = 20 * (1 + weights["model.norm.weight"])
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return save_tiny("llama", tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("cache"))


def _specimen(folder, store):
    return Specimen(str(folder), Bench(store, Placement("cpu", "float32")))


@pytest.fixture(scope="module")
def framing(gemma, store):
    """As an audited model is studied: through its chat template."""
    data = testbed.Testbed(material.triplets(), *(material.triplets(2, seed) for seed in (1, 2, 3)))
    return Study(_specimen(gemma, store), data, material.SIZES, Protocol(base_prompt="chat"))


@pytest.fixture(scope="module")
def steering(llama, store):
    tasks = material.task("antonym"), material.task("sentiment_flip", templates=2)
    return Study(_specimen(llama, store), tasks, material.SIZES, Protocol())
