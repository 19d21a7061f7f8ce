import pytest

from mechkit.store import syntax

SOURCE = b"from ..a import b\nimport c.d\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A source's syntax as a new process finds it, and whether that parsed it."""
    parse = syntax._parse

    def afresh(source=SOURCE, cache=tmp_path):
        parsed = []
        monkeypatch.setattr(syntax, "_known", {})
        monkeypatch.setattr(syntax, "_parse", lambda text: parsed.append(text) or parse(text))
        with syntax.kept_in(cache):
            return syntax.syntax_of(source), bool(parsed)

    return afresh


def test_a_second_run_parses_only_what_has_changed(run):
    first, _ = run()
    assert sorted(first.imports) == [(0, "c.d"), (2, "a.b")]
    changed, parsed = run(SOURCE.replace(b"c.d", b"c.e"))
    assert parsed
    assert changed.digest != first.digest
    assert run() == (first, False)


@pytest.mark.parametrize(
    "damage", [lambda x: x.replace(b"a.b", b"a.x"), lambda x: x[:-9], lambda x: b"\xff" + x, lambda x: b"1"]
)
def test_a_damaged_file_is_not_believed_and_is_replaced(run, tmp_path, damage):
    (first, _), file = run(), tmp_path / syntax.FILE
    file.write_bytes(damage(file.read_bytes()))
    assert [run(), run()] == [(first, True), (first, False)]


def test_another_parsers_file_is_not_believed(run, monkeypatch):
    run()
    monkeypatch.setattr(syntax, "_parser", lambda: "of another Python")
    assert run()[1]


def test_no_cache_is_made_for_it(run, tmp_path):
    run(cache=tmp_path / "none")
    assert not list(tmp_path.iterdir())
