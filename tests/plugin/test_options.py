import pytest

from mechkit.errors import InputError
from mechkit.plugin.options import read_settings


def settings(folder, text, below="."):
    (folder / "pyproject.toml").write_text(text)
    return read_settings({}, folder / below)


def test_paths_in_pyproject_are_relative_to_it(tmp_path):
    (tmp_path / "ours").mkdir()
    found = settings(tmp_path, '[tool.mechkit]\nmodel = ["ours", "hub/id"]\ncompare = "b.json"', "tests")
    assert (found.model, found.compare) == ([str(tmp_path / "ours"), "hub/id"], str(tmp_path / "b.json"))


def test_a_tolerances_id_needs_no_quotes(tmp_path):
    found = settings(tmp_path, '[tool.mechkit.tolerances]\nframing.a-b = 1\n"steering.*" = 0.5')
    assert found.tolerances == {"framing.a-b": 1, "steering.*": 0.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.mechkit]\nmodle = 'a'", "modle is unknown"),
        ("[tool.mechkit]\nprofile = 'slow'", "expected quick"),
        ("[tool.mechkit]\nstress = 'yes'", "true or false"),
        ("[tool.mechkit]\nreport = ''", "cannot be ''"),
        ("[tool.mechkit]\ntolerances = {a = -1}", "at least 0"),
        ("[tool.mechkit]\nbase = 'b'", "needs --claims-model"),
        ("[[tool.mechkit]]", "must be a table"),
        ("[tool.mechkit", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        settings(tmp_path, text)
