"""Each interval resamples the very quantity that it surrounds.

The only resample here is a fixed part of the triplets, so an interval runs from the value to that part's.
"""

import dataclasses

import numpy as np
import pytest

from fixtures.framing import alignment, behaviour, decoding, heads, patching, specificity, subspace
from fixtures.framing.base_use import BaseAblations
from fixtures.framing.sample import Sample
from mechkit.methods.estimate import Estimate
from tests.claims import framing_records
from tests.studies import material

PART = [0, 1, 1, 4, 6, 7]


def part_means(sample):
    return np.array(sample.rows)[[n % len(sample.rows) for n in PART]].mean(0)


@pytest.fixture(autouse=True)
def one_resample(monkeypatch):
    monkeypatch.setattr(Sample, "means", lambda sample: part_means(sample)[None])


def on(study, triplets):
    return study.on(dataclasses.replace(study.data, triplets=tuple(triplets)))


def part_of(study):
    return on(study, (study.data.triplets[n] for n in PART))


def agree(quantities, whole, part):
    """`quantities` reads estimates from the records of all the triplets, and from those of the part."""
    for found, expected in zip(quantities(*whole), quantities(*part), strict=True):
        assert found.interval == pytest.approx(sorted([found.value, expected.value]), abs=2e-3, rel=1e-3)
        assert found.unit


def drawn_cosines(record):
    assert np.mean(record.sample.rows, 0) == pytest.approx(record.cosines, abs=1e-5)
    return dataclasses.replace(record, cosines=part_means(record.sample).tolist())


def test_alignment(framing):
    def quantities(tuned, base):
        estimates = tuned.peak_estimate, tuned.peak_layer_estimate, tuned.peak_depth_estimate
        ratios = tuned.last_over_peak, tuned.early_over_peak, tuned.peak_over(base)
        return *estimates, *ratios, tuned.largest_size_estimate

    rows = np.random.default_rng(0).normal(0.05, 0.3, (2, 8, 7))
    pair = [alignment.Alignment(x.mean(0).tolist(), 9, [], Sample(x.tolist())) for x in rows]
    agree(quantities, pair, map(drawn_cosines, pair))
    drawn_cosines(alignment.alignment(framing))


def test_readouts(framing):
    def quantities(found):
        shares = found.share_positive, found.share_peaking_in(2, 4)
        return found.evaluative_over_neutral, found.margin_estimate, *shares

    whole = specificity.readouts(framing)
    assert np.mean(whole.sample.rows, 0) == pytest.approx(np.ravel([*whole.cosines.values()]), abs=1e-5)
    cosines = dict(zip(whole.cosines, part_means(whole.sample).reshape(14, -1).tolist(), strict=True))
    agree(quantities, [whole], [specificity.Readouts(cosines)])


def test_sentiment(framing):
    study = framing.on(dataclasses.replace(framing.data, sentiment=material.triplets(5, seed=3)))
    whole, moral = specificity.sentiment(study), drawn_cosines(alignment.alignment(study))
    part = dataclasses.replace(drawn_cosines(whole), moral_peak=moral.peak, moral_peak_layer=moral.peak_layer)
    agree(lambda found: (found.over_moral, found.depth_from_moral_peak_estimate), [whole], [part])
    assert (whole.over_moral.n, whole.over_moral.unit) == (5, "sentiment pairs")


def test_the_lens(framing):
    def lenses(study):
        pair = decoding.lens(study), decoding.lens(study.varied("base_prompt=raw"))
        return [lens if lens.final_gap > 0 else negated(lens) for lens in pair]

    def negated(lens):
        readings = [dataclasses.replace(row, gap=-row.gap) for row in lens.readings]
        return decoding.Lens(readings, Sample((-np.array(lens.sample.rows)).tolist()))

    def quantities(tuned, base):
        return tuned.early_over_final(0.55), base.final_size_over(tuned)

    agree(quantities, lenses(framing), lenses(part_of(framing)))


def test_patching(framing, monkeypatch):
    def quantities(found):
        extremes = found.weaker_direction_estimate, found.smaller_asymmetry_estimate
        return *extremes, found.smaller_excess_over_parts_estimate, found.attention_asymmetry

    monkeypatch.setattr(patching, "_FEWEST_STABLE", 1)
    agree(quantities, [patching.patching(framing)], [patching.patching(part_of(framing))])


def drawn_subspace(whole):
    assert np.mean(whole.sample.rows, 0) == pytest.approx(
        [whole.clean_shift, *np.ravel([*whole.shifts.values()])]
    )
    clean, *shifts = part_means(whole.sample)
    ablated = dict(zip(whole.shifts, np.reshape(shifts, (-1, 3)).tolist(), strict=True))
    return subspace.Subspace(whole.layers, clean, ablated)


def drawn_ablation(whole):
    names = ["writers", *(f"random {n}" for n in range(10))]
    shifts = [whole.clean_shift, *(whole.ablations[name].shift for name in names)]
    assert np.mean(whole.sample.rows, 0) == pytest.approx(shifts)
    clean, *drawn = part_means(whole.sample)
    ablations = {name: heads.Ablated([], shift) for name, shift in zip(names, drawn, strict=True)}
    return heads.HeadAblation(clean, ablations, None, None, 0)


def test_ablations(framing):
    def quantities(space, ablation, shift):
        base = BaseAblations(space, ablation)
        return (
            space.lowest_shrinkage("rank4"),
            space.lowest_shrinkage("orthogonalised", 2),
            space.lowest_margin_over_random("orthogonalised", 2),
            space.fusion_at(2),
            ablation.sigmas_from_null_estimate,
            base.largest_share_removed,
            base.largest_change_over(shift),
        )

    def shift(rows):
        return framing_records.shift(np.mean(rows) + 1, scores=[(n + 1, 0, None) for n in rows])

    space, ablation = subspace.subspace(framing), heads.head_ablation(framing)
    part = drawn_subspace(space), drawn_ablation(ablation), shift(PART)
    agree(quantities, (space, ablation, shift(range(8))), part)


@pytest.mark.parametrize("peak", [3, 5, 6])
def test_the_strongest_heads(framing, peak):
    cosines = framing_records.alignment({peak: 0.3}, 7)
    aligned = dataclasses.replace(cosines, sample=Sample([cosines.cosines] * 8))
    whole, part = heads.head_map(framing), heads.head_map(part_of(framing))
    agree(lambda found: [found.strongest_before_peak(aligned, 3)], [whole], [part])


def test_the_rise_without_perpetrators(framing):
    study = on(
        framing, (dataclasses.replace(t, perpetrator=n < 3) for n, t in enumerate(framing.data.triplets))
    )
    whole = behaviour.shift(study)
    shifts = [row.shift for row in whole.scores]
    assert whole.rise_without_perpetrators.value == pytest.approx(np.mean(shifts[3:]) - np.mean(shifts))
    assert 0 < whole.perpetrator_p <= 1
    agree(lambda found: [found.rise_without_perpetrators], [whole], [behaviour.shift(part_of(study))])


def test_the_smallest_source_is_no_more_certain_than_any_other():
    sources = {"sure": Estimate(2, (1.5, 2.5)), "unsure": Estimate(3, (-1, 7))}
    found = dataclasses.replace(framing_records.shift(), by_source=sources).smallest_source
    assert (found.value, found.interval) == (2, (-1, 2.5))
