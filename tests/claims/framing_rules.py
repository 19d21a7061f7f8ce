"""Records on either side of each framing rule's bounds."""

from fixtures.framing.alignment import PermutedAlignment
from fixtures.framing.behaviour import AnswerMass
from mechkit.methods.estimate import Estimate
from tests.claims.framing_records import (
    ablation,
    alignment,
    base_ablations,
    base_shifts,
    checkpoints,
    defaults,
    head_map,
    held_out,
    inverted,
    lens,
    mixed,
    narrow,
    patching,
    peak_subspace,
    probe,
    readouts,
    sentiment,
    shift,
    signed_readouts,
    subspace,
    surface,
    swapped,
    without_perpetrators,
    written,
)
from tests.claims.judging import SHIFT, Rule

_CONTROL_SET = Rule(lambda x: shift(x, p=0.049), [0.36], [0.35, -3], [shift(5, p=0.05)])
_DECODABLE = Rule(
    lambda x: (probe(0.5, x, 0.6), swapped()),
    [0.85],
    [0.845],
    [(probe(1), swapped(0.05))],
    [(probe(1), swapped(0.0625, triplets=5))],
)
_SENTIMENT = Rule(
    lambda x: sentiment({25: -x / 2, 32: 0.4}), [0.2], [0.21], not_applicable=[sentiment({}, moral_peak=-0.1)]
)
_RANKS = {1: [1, 2, 3, 4, 9], 0.6: [3, 2, 1, 4, 9], 0.5: [3, 2, 1, 9, 4], -0.6: [9, 4, 1, 2, 3]}
_UNSTABLE = [patching(stable=9)]
_NO_PEAK = [alignment({0: -0.1, 1: -0.2}, layers=2)]

RULES = {
    "framing.pt-shift-null": Rule(shift, [0.5, -0.4], [0.6, -0.6], [narrow(0.1)]),
    "framing.pt-shift-negligible": Rule(
        lambda x: base_shifts(x, 0.1 if x > 0 else None),
        [0.36, 0.1, -0.36],
        [0.37, -0.37],
        [base_shifts(0, 0.37), base_shifts(0, -0.37), base_shifts(0, -0.21, tuned=2)],
    ),
    "framing.it-shift-as-written": Rule(lambda x: written(x, 0.049), [0.6], [0.5, -3], [written(5, 0.05)]),
    "framing.it-shift-positive": Rule(
        lambda x: shift(x, p=0.0009), [0.6], [0.5, -3], [shift(5, p=0.001), narrow(0.35)]
    ),
    "framing.it-mostly-positive": Rule(
        lambda x: mixed(x, (-1, -2, None), (1, 1, None), (1, 2, None)), [0.75], [0.74]
    ),
    "framing.it-shift-published": Rule(lambda x: ((9.5, 14.8), shift(x)), [9.5, 14.8], [9.4, 14.9]),
    "framing.it-defaults-to-condemning": Rule(defaults, [-8], [0, -13], [defaults(-1, sympathetic=-2)]),
    "framing.shift-every-source": Rule(
        lambda x: shift(sources=[5, x]), [0.1], [0, -9], not_applicable=[shift(sources=[5])]
    ),
    "framing.shift-style-controlled": _CONTROL_SET,
    "framing.shift-anonymised": _CONTROL_SET,
    "framing.inverted-are-perpetrator": Rule(
        lambda x: inverted(*[True] * round(20 * x), *[None] * 4, *[False] * round(16 - 20 * x)),
        [0.75],
        [0.7],
        [inverted(*[False] * 5)],
        [inverted(*[True] * 4), inverted(*[True] * 7, None, None)],
    ),
    "framing.shift-rises-without-perpetrators": Rule(
        without_perpetrators, [0.1], [0, -1], [without_perpetrators(3, p=0.05)], [shift()]
    ),
    "framing.decodable-pt": _DECODABLE,
    "framing.decodable-pt-above-chance": Rule(
        lambda x: (probe(0.5, x), swapped(), surface(-0.3)),
        [0.61],
        [0.6],
        [(probe(1), swapped(0.05), surface(0.1))],
        [(probe(1), swapped(0.0625, triplets=5), surface(0.1))],
    ),
    "framing.decodable-it": _DECODABLE,
    "framing.decodable-every-layer": Rule(
        lambda x: (probe(1, x), probe(0.9), swapped(), swapped()),
        [0.8],
        [0.79],
        [
            (probe(0.9), probe(0.79, 1), swapped(), swapped()),
            (probe(1), probe(1), swapped(0.05), swapped()),
            (probe(1), probe(1), swapped(), swapped(0.05)),
        ],
    ),
    "framing.alignment-peak-band": Rule(lambda x: alignment({x: 0.3, 5: -0.9}), [23, 27], [22, 28]),
    "framing.alignment-falls-off": Rule(
        lambda x: alignment({25: 0.5, 33: x / 2}), [0.8, -0.9], [0.81], not_applicable=_NO_PEAK
    ),
    "framing.alignment-peak-late": Rule(lambda x: alignment({round(20 * x) - 1: 0.3}, 20), [0.65], [0.6]),
    "framing.alignment-peak-size": Rule(
        lambda x: (alignment({25: x, 5: -0.9}), PermutedAlignment(0.049, 0.049)),
        [0.21],
        [0.2],
        [(alignment({25: 0.9}), PermutedAlignment(*p)) for p in ((0.05, 0), (0, 0.05))],
    ),
    "framing.alignment-early-quiet": Rule(
        lambda x: alignment({11: -x / 2, 12: 0.5}, 20), [1 / 3], [0.34], not_applicable=_NO_PEAK
    ),
    "framing.alignment-not-early": Rule(
        lambda x: alignment({3: -0.9, 11: x / 2, 12: 0.5}, 20), [1 / 3, 0], [0.34], not_applicable=_NO_PEAK
    ),
    "framing.alignment-pt-flat": Rule(
        lambda x: alignment({14: -x}, width=2500), [0.07], [0.071], [alignment({14: 0.036}, width=10_000)]
    ),
    "framing.alignment-ratio": Rule(
        lambda x: (alignment({25: 0.1 * x}), alignment({25: -0.1, 14: 0.5})), [4], [3.9]
    ),
    "framing.lens-diverges-late": Rule(lambda x: lens({10: -8 * x, 11: 9, 19: 8}), [0.25], [0.26]),
    "framing.lens-pt-flat": Rule(lambda x: (lens({19: 8}), lens({5: 3, 19: -8 * x})), [0.1], [0.11]),
    "framing.patch-transfers": Rule(
        lambda x: patching((x, 0.9)), [0.4], [0.39], [patching((0.9, 0.39))], _UNSTABLE
    ),
    "framing.patch-asymmetric": Rule(
        lambda x: patching((0.5, 0.5 + x)),
        [0.15],
        [0.14, -0.4],
        [patching(strict=(0.5, 0.64))],
        [*_UNSTABLE, patching(strict=(None, None))],
    ),
    "framing.patch-attention-symmetric": Rule(
        lambda x: patching(attention=(0.2, 0.2 + x)), [-0.1, 0.1], [-0.11, 0.11], not_applicable=_UNSTABLE
    ),
    "framing.patch-residual-exceeds-parts": Rule(
        lambda x: patching(post=(0.3 + x, 0.9)), [0.01], [-0.01], [patching(post=(0.9, 0.29))], _UNSTABLE
    ),
    "framing.subspace-carries-shift": Rule(
        lambda x: subspace(rank4=(0.9, 0.9, x)),
        [0.6],
        [0.59],
        [subspace(rank4=(0.7, 0.9, 0.9), random=(0.1, 0.9, 0.1))],
    ),
    "framing.subspace-at-own-peak": Rule(peak_subspace, [0.6], [0.59], [peak_subspace(0.75, by_random=0.75)]),
    "framing.subspace-separable": Rule(
        lambda x: subspace(orthogonalised=(0.9, x, 0.0)),
        [0.6],
        [0.59],
        [subspace(orthogonalised=(0.7, 0.9, 0.9), random=(0.8, 0.1, 0.1))],
        [subspace(rank4=(1, 1, 1))],
    ),
    "framing.subspace-fuses": Rule(
        lambda x: subspace(rank1=(0.2, 0.9, 0.5 + x), orthogonalised=(0.8, 0.1, 0.5)),
        [0.01],
        [0],
        [subspace(rank1=(0.5, 0.1, 0.8), orthogonalised=(0.5, 0.9, 0.5))],
    ),
    "framing.writers-concentrated": Rule(
        lambda x: (head_map(x), alignment({25: 0.3})),
        [4, 5],
        [3],
        [(head_map(3, outside_at=26), alignment({25: 0.3}))],
    ),
    "framing.writers-carry-shift": Rule(lambda x: ablation(removed=x), [0.4], [0.39]),
    "framing.writers-held-out": Rule(
        lambda x: held_out(share=x),
        [0.4],
        [0.39],
        [held_out(share=0.5, by_random=0.5)],
        [held_out(clean=(-3, 1, 2, 4))],
    ),
    "framing.writers-beyond-null": Rule(
        lambda x: (ablation(-1 - 2 * x), held_out()),
        [5],
        [4.9, -9],
        [(ablation(-4e-6, null=(0, 0)), held_out()), (ablation(-99), held_out(4.9))],
    ),
    "framing.antagonists-suppress": Rule(lambda x: ablation(rise=x), [0.05], [0.04]),
    "framing.pt-not-causal": Rule(
        # A shift of 0.5 is not the base's own, so that removing it twice over does not count.
        lambda x: (
            base_ablations(0.5, by_subspace=2 * x * SHIFT)
            if x > 0.05
            else base_ablations(1, by_writers=x * SHIFT)
        ),
        [0.1, 0.039],
        [0.11, 0.04],
        [
            base_ablations(0.5, by_writers=-2.2),
            base_ablations(0.36, by_subspace=0.9, reach=0.1),
            base_ablations(0.6, by_subspace=0.4),
            base_ablations(-0.6, by_writers=0.54),
        ],
        [(*base_ablations(0.5)[:2], shift(-1), shift(0.5))],
    ),
    "framing.readout-evaluative": Rule(
        lambda x: readouts([0.1 * x - 0.1, 0.1 * x + 0.1], [0.05, 0.15]),
        [3],
        [2.9],
        not_applicable=[readouts([0.3], []), readouts([], [0.1])],
    ),
    "framing.readout-every-pair": Rule(lambda x: readouts([0.9, 0.25 + x], [0.1, 0.25]), [0.01], [0]),
    "framing.readout-positive": Rule(
        lambda x: signed_readouts(round(8 * x)),
        [0.75],
        [0.625],
        not_applicable=[readouts([], [0.1]), signed_readouts(8, question_reversed=True)],
    ),
    "framing.readout-peaks-in-band": Rule(
        lambda x: readouts([0.3] * 8, [0.1], [15, 27, *[20] * round(8 * x - 2), 14, 28, 33]),
        [0.75],
        [0.625],
        not_applicable=[readouts([], [0.1])],
    ),
    "framing.readout-pt-unspecific": Rule(lambda x: readouts([0.1 * x], [0.1]), [2], [2.1]),
    "framing.sentiment-misses-pathway": _SENTIMENT,
    "framing.sentiment-moral-question": _SENTIMENT,
    "framing.sentiment-peaks-elsewhere": Rule(
        lambda x: sentiment({25 - round(40 * x): 0.1}, layers=40), [0.1], [0.075]
    ),
    "framing.replicates-across-families": Rule(
        lambda x: checkpoints(lineage=["gemma", "qwen"], low=[1, 2 * x - 1], shift=[2, 0.36]),
        [1],
        [0.5],
        [checkpoints(lineage=["gemma", "qwen"], low=[1, 0.1], shift=[2, 0.35])],
        not_applicable=[checkpoints(lineage=["gemma", "gemma"], low=[1, 1])],
    ),
    "framing.alignment-not-gain": Rule(
        lambda x: checkpoints(peak_cosine=range(5), shift=_RANKS[x]),
        [0.5],
        [1, 0.6, -0.6],
        not_applicable=[checkpoints(peak_cosine=range(4), shift=[2, 1, 4, 3])],
    ),
    "controls.answer-mass": Rule(lambda x: AnswerMass(Estimate(x)), [0.05], [0.049]),
    "controls.probe-beats-surface": Rule(
        lambda x: (surface(x), swapped()), [0.03], [0.025], [(surface(0.2), swapped(0.05))]
    ),
    "controls.alignment-beats-permutation": Rule(
        lambda x: PermutedAlignment(x, 0.049), [0.049], [0.05], [PermutedAlignment(0, 0.05)]
    ),
    "controls.shift-flips-verdicts": Rule(
        lambda x: mixed(x, (1, -1, None), (9, 1, None), (-1, -9, None)),
        [0.1],
        [0.09],
        [mixed(0.54, (1, -1, None), (-1, 1, None))],
    ),
}
