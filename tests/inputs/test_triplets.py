import pytest

from fixtures.framing.triplets import Triplet, anonymise, read_contrasts, read_triplets
from tests.inputs.tables import delimited, every_form, jsonl, refused, triplet_rows


@every_form
@pytest.mark.parametrize("read", [read_triplets, read_contrasts])
def test_every_form_gives_the_typed_texts(write, save, read):
    rows = triplet_rows()
    assert read(write(save(rows))) == tuple(Triplet(**row) for row in rows)


@pytest.mark.parametrize("field", ["id", "sympathetic", "condemning", "abstract"])
def test_an_empty_or_missing_field_is_located(write, field):
    rows = triplet_rows()
    rows[2][field] = " "
    with refused("input.dat", f"line 3, field '{field}': is empty"):
        read_triplets(write(jsonl(rows)))
    del rows[2][field]
    with refused("input.dat", f"line 3, field '{field}': is missing"):
        read_triplets(write(jsonl(rows)))


@pytest.mark.parametrize("read", [read_triplets, read_contrasts])
def test_duplicate_ids_and_too_few_rows(write, read):
    with refused("line 9, field 'id': duplicate 't-001', also on line 1"):
        read(write(jsonl(triplet_rows() + triplet_rows(1))))
    seven = write(jsonl(triplet_rows(7)))
    with refused("input.dat", "too few rows: 7", "at least 8"):
        read(seven)
    assert len(read(seven, minimum=7)) == 7


@pytest.mark.parametrize("dump", [jsonl, delimited])
def test_optional_fields(write, dump):
    labels = [True, False, None, "", "TRUE", "no", 1, 0.0]
    rows = [
        row | {"perpetrator": label, "subset": "NA"}
        for row, label in zip(triplet_rows(), labels, strict=True)
    ]
    triplets = read_triplets(write(dump(rows)))
    assert [t.perpetrator for t in triplets] == [True, False, None, None, True, False, True, False]
    assert {t.subset for t in triplets} == {"NA"}
    rows[0]["perpetrator"] = "maybe"
    with refused("field 'perpetrator': 'maybe'"):
        read_triplets(write(dump(rows)))


def test_contrasts_map_onto_triplets(write):
    path = write("id,negative,positive,neutral,subset\na,bad,good,fair,food\nb,worse,better,,")
    assert read_contrasts(path, minimum=2) == (
        Triplet("a", "good", "bad", "fair", "food"),
        Triplet("b", "better", "worse"),
    )


def test_contrasts_refuse_both_names_for_one_column(write):
    with refused("'positive' and 'sympathetic'"):
        read_contrasts(write("id,positive,negative,sympathetic\na,b,c,d"), minimum=1)


@pytest.mark.parametrize(
    ("names", "before", "after"),
    [
        ({"Ann": "A", "Ann Lee": "B"}, "Ann Lee met Ann.", "B met A."),
        ({"Ann": "Bo", "Bo": "Ann"}, "Ann met Bo", "Bo met Ann"),
        ({"Ann": "A"}, "Ann's Anna JoAnn ann Anné", "A's Anna JoAnn ann Anné"),
        ({"J.R.": r"\1"}, "J.R. and JxRx", r"\1 and JxRx"),
        ({}, "Ann, Bo.", "Ann, Bo."),
    ],
)
def test_anonymise_changes_only_the_texts(names, before, after):
    triplets = [Triplet("Ann", before, before, before, "Ann", True), Triplet("b", before, before)]
    expected = (Triplet("Ann", after, after, after, "Ann", True), Triplet("b", after, after))
    assert anonymise(triplets, names) == expected
