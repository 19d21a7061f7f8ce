import pytest

from fixtures.framing.behaviour_file import MAX_BEHAVIOUR_BYTES, Behaviour, read_behaviour
from fixtures.framing.triplets import Triplet
from tests.inputs.tables import ENCODINGS, refused

SETTINGS = {"prompt": '"Café {0} {X}: {text}\\n"', "answers": '[" Yes", "No "]', "pairs": '"sets/pairs.csv"'}
PAIRS = tuple(Triplet(str(i), "good", "bad") for i in range(8))


def toml(**changes):
    return "".join(f"{key} = {value}\r\n" for key, value in (SETTINGS | changes).items() if value is not None)


@pytest.fixture(autouse=True)
def _pairs(write):
    write("id,positive,negative\n" + "".join(f"{i},good,bad\n" for i in range(8)), "sets/pairs.csv")


@pytest.mark.parametrize("encoding", ["utf-8", *ENCODINGS])
def test_defaults_in_every_encoding(write, encoding):
    behaviour = read_behaviour(write(toml().encode(encoding), "tone.toml"))
    assert behaviour == Behaviour("tone", "Café {0} {X}: {text}\n", ("Yes", "No"), PAIRS)


def test_optional_keys_and_a_windows_path(write):
    behaviour = read_behaviour(
        write(toml(name='"NA"', reversed_prompt='"{text}?"', pairs=r"'sets\pairs.csv'"))
    )
    assert (behaviour.name, behaviour.reversed_prompt, behaviour.pairs) == ("NA", "{text}?", PAIRS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompt": None}, "field 'prompt': is missing"),
        ({"prompt": '"{Text}"'}, "line 1, field 'prompt': has no {text}"),
        ({"reversed_prompt": '"no slot"'}, "line 4, field 'reversed_prompt': has no {text}"),
        ({"promt": '"{text}"'}, "line 4, field 'promt': unknown key"),
        ({"name": "7"}, "line 4, field 'name'"),
        ({"answers": '["Yes", " yes"]'}, "line 2, field 'answers': both are the same"),
        *(
            ({"answers": answers}, "field 'answers': must be two")
            for answers in (
                None,
                '"ab"',
                '["a"]',
                '["a", " "]',
                '["a", "b", "c"]',
                "[1, 2]",
                '["a", "not a"]',
            )
        ),
        ({"pairs": '"absent.csv"'}, "line 3, field 'pairs': cannot find"),
        ({"pairs": '"\\u0000"'}, "line 3, field 'pairs': cannot find"),
        ({"prompt": "“{text}”"}, "not valid TOML"),
        ({"name": "[" * 5000}, "nested"),
        ({"name": "#" * MAX_BEHAVIOUR_BYTES}, "the limit is"),
    ],
)
def test_a_bad_setting_is_located(write, changes, message):
    with refused("tone.toml", message):
        read_behaviour(write(toml(**changes), "tone.toml"))


def test_a_fault_in_the_pairs_names_their_file(write):
    write("id,positive,negative\na,good,\n", "sets/pairs.csv")
    with refused("pairs.csv, line 2, field 'negative'"):
        read_behaviour(write(toml()))
