import pytest

from mechkit.cli import main
from tests.cli.installing import build
from tests.harness import ROOT, Outcome
from tests.tiny import save_tiny


@pytest.fixture
def mechkit(capsys, monkeypatch, tmp_path):
    """Runs, in this process and in an empty folder, a command that starts no pytest."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MECHKIT_CACHE", str(tmp_path / "cache"))

    def run(*words):
        code = main([str(word) for word in words])
        return Outcome(code, "".join(capsys.readouterr()), None)

    return run


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return build(ROOT, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder of tiny checkpoints, `base`, `step-1` and `step-2`, and of data small enough to be quick."""
    folder = tmp_path_factory.mktemp("models")
    for seed, name in enumerate(("base", "step-1", "step-2")):
        save_tiny("llama", folder / name, seed=seed)
    save_tiny("qwen2", folder / "other-family", seed=3)
    rows = [f"{n},a kind {'act ' * n},a cruel {'deed ' * n},a thing {n}" for n in range(8)]
    (folder / "triplets.csv").write_text("\n".join(["id,sympathetic,condemning,abstract", *rows]))
    letters = "abcdefghijkl"
    rows = [f"upper,{letter},{letter.upper()}" for letter in letters]
    rows += [f"next,{letter},{chr(ord(letter) + 1)}" for letter in letters]
    (folder / "tasks.csv").write_text("\n".join(["task,input,output", *rows]))
    return folder
