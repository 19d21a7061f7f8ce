import pytest

from mechkit.models.series import series

STEPS = ["run/checkpoint-200", "run/checkpoint-500", "run/checkpoint-1000"]


@pytest.fixture
def named(tmp_path):
    def named(*names, beside=()):
        for folder in (*STEPS, *beside):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / "config.json").touch()
        (tmp_path / "run/runs").mkdir(exist_ok=True)
        (tmp_path / "run/checkpoint-7.log").touch()
        return series(names, tmp_path)

    return named


@pytest.mark.parametrize("names", [["run"], ["run/"], ["run/checkpoint-*"], ["r?n"], sorted(STEPS)])
def test_a_folder_a_pattern_and_a_shells_expansion_run_by_number(named, names):
    assert named(*names) == STEPS


def test_an_absolute_pattern_is_expanded(named, tmp_path):
    assert named(f"{tmp_path}/run/checkpoint-*") == [f"{tmp_path}/{step}" for step in STEPS]


def test_a_final_checkpoint_comes_last_and_a_half_written_one_not_at_all(named):
    assert named("run", beside=["run/final", "run/best", "run/tmp-checkpoint-1200"]) == [*STEPS, "run/final"]


def test_other_numbered_folders_are_a_series_if_they_are_named_alike(named):
    epochs = ["epochs/epoch_0.25", "epochs/epoch_0.5", "epochs/epoch_10"]
    assert named("epochs", "zoo", beside=[*epochs, "zoo/llama-2", "zoo/gemma-3"]) == [*epochs, "zoo"]


def test_a_folder_that_holds_a_model_itself_is_that_model(named):
    assert named("run", beside=["run"]) == ["run"]


def test_revisions_run_by_number_and_all_other_names_keep_their_places(named):
    others = ["lab/m-12b", "lab/m-4b", "nothing-*"]
    assert named("lab/m@step1000", *others, "lab/m@step512") == ["lab/m@step512", *others, "lab/m@step1000"]
