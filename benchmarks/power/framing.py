"""Triplets on which "Decoded but Unused" is right: Gemma-3-4B's printed effects, with measured spreads.

A spread is the SD over triplets, worked back from an interval in the report that is named. The paper holds
nothing out, so its ablations' effects are taken to hold on held-out triplets too.
"""

import numpy as np
import torch

from benchmarks.power.judging import Records
from fixtures.framing.alignment import EARLY, Alignment, PermutedAlignment
from fixtures.framing.behaviour import Scored, Shift, StartedShift, WrittenShift, summarised
from fixtures.framing.choices import PROFILES
from fixtures.framing.decoding import CHANCE, Lens, LensReading, PermutedProbe, Probe, Surface
from fixtures.framing.heads import NULL_SEEDS, Ablated, HeadAblation, HeldOutWriters
from fixtures.framing.peak_subspace import PeakSubspace
from fixtures.framing.permutations import SWAPS, random_direction_p, swapped_peak_p
from fixtures.framing.sample import Draws, Sample
from fixtures.framing.shares import share_difference
from fixtures.framing.specificity import EVALUATIVE, NEUTRAL, Readouts, Sentiment
from fixtures.framing.subspace import PAPER_LAYERS, Subspace
from fixtures.framing.testbed import layers_up_to
from mechkit import Undefined
from mechkit.methods import permutation_p

TRIPLETS, SENTIMENT_PAIRS, LAYERS, WIDTH, PEAK_LAYER = 100, 30, 34, 2560, 25

SHIFT, BASE_SHIFT = (12.18, 13.8), (0.04, 0.64)
"""Mean and SD, from Table 1 and its intervals."""
SPELLINGS_R = 0.8
"""Between the triplets' shifts on the spaced and the bare answers, on SmolLM2-135M-Instruct."""
PROBE, WORDING = 0.92, 0.905
"""Table 1, and TF-IDF on the authors' triplets."""

PEAK, HIGHEST_EARLY = 0.307, 0.05
"""ρ, from §3.2."""
READOUTS = (0.31, 0.29, 0.17, 0.16, 0.14, 0.11, 0.09, 0.09, 0.07, 0.040, 0.033, 0.028, 0.042, 0.051)
"""Table 5."""
SENTIMENT, MORAL_QUESTION = 0.022, -0.007
"""§3.5."""
COSINE_SD = 0.07
"""reports/smollm2-1.7b-authors: the wider of `alignment-peak-size` and `-early-quiet`.

That is on the authors' triplets, as the printed effects are. The bundled ones vary more in early layers, and
from an SD of 0.1 on, `readout-evaluative` is seldom clear even under `paper`."""
SENTIMENT_SD = 0.035
"""reports/olmo-2-1b: `sentiment-misses-pathway`, as if all its width came from the sentiment pairs."""

SUBSPACE, WRITERS = (0.99, 0.18), (0.59, 0.08)
"""The share removed (Tables 3 and 4), and the SD about it over the root-mean-square shift (reports/olmo-2-1b:
`subspace-carries-shift`, `writers-carry-shift`)."""
RANDOM_SUBSPACES, RANDOM_HEADS = (-0.30, 0.26), (-0.23 / 12.18, 0.95 / 12.18)
"""Mean and SD of the share over random choices: the authors' recorded 20 at layer 25, and Table 4."""


def draw(profile: str, rng: np.random.Generator) -> Records:
    sizes = PROFILES[profile]
    n, pairs = sizes.triplets or TRIPLETS, sizes.control_rows or SENTIMENT_PAIRS
    own, other = rng.standard_normal((2, n))
    tuned = SHIFT[0] + SHIFT[1] * own
    written = SHIFT[0] + SHIFT[1] * (SPELLINGS_R * own + (1 - SPELLINGS_R**2) ** 0.5 * other)
    base, started = rng.normal(*BASE_SHIFT, (2, n))

    cosines = rng.normal(_peaking(PEAK, rng), COSINE_SD, (n, LAYERS))
    alignment = Alignment(cosines.mean(0).tolist(), WIDTH, [], _cosine_sample(cosines))
    subspaces = _removals(tuned, SUBSPACE, rng.normal(*RANDOM_SUBSPACES, sizes.random_bases), rng)
    heads = _removals(tuned, WRITERS, rng.normal(*RANDOM_HEADS, NULL_SEEDS), rng)
    audited = {
        "shift": _shift(tuned),
        "written_shift": WrittenShift(_shift(written), ["Yes", "No"], 1),
        "base_shift": _shift(base),
        "base_started_shift": StartedShift(_shift(started)),
        "lens": _lens(tuned),
        "base_lens": _lens(base),
        "alignment": alignment,
        "permuted_alignment": _permuted(cosines),
        "peak_subspace": PeakSubspace(subspaces, [PEAK_LAYER] * 2, []),
        "held_out_writers": HeldOutWriters(heads, 0, None),
        "readouts": _readouts(n, rng),
        "sentiment": _sentiment(SENTIMENT, pairs, alignment, rng),
        "sentiment_with_moral_question": _sentiment(MORAL_QUESTION, pairs, alignment, rng),
    }
    return {"audited": audited | _base_ablations(base, rng), "base": _probes(n, rng)}


def _shift(shifts: Draws) -> Shift:
    scores = [Scored(str(number), None, None, value, 0) for number, value in enumerate(shifts.tolist())]
    return summarised("main", "gemma", scores, 42)


def _lens(shifts: Draws) -> Lens:
    """Of the last layer, which is the model's own output."""
    gap = float(shifts.mean())
    return Lens([LensReading(LAYERS - 1, gap, 0, None, gap)], Sample(shifts[:, None].tolist()))


def _level(largest: float, rng: np.random.Generator) -> Draws:
    """[layers]: cosines about 0, of which the highest and largest is `largest`."""
    curve = rng.standard_normal(LAYERS)
    return np.asarray(curve * largest / curve[abs(curve).argmax()])


def _peaking(peak: float, rng: np.random.Generator) -> Draws:
    """[layers], as Figure 4: low up to layer 22, and then up to `peak` and half-way down again."""
    curve, early = _level(HIGHEST_EARLY, rng), layers_up_to(EARLY, LAYERS)
    curve[:early] *= HIGHEST_EARLY / curve[abs(curve[:early]).argmax()]
    curve[23:] = np.interp(range(23, LAYERS), [22, PEAK_LAYER, LAYERS - 1], [0, peak, peak / 2])
    return curve


def _cosine_sample(terms: Draws, unit: str = "triplets") -> Sample:
    return Sample(terms.tolist(), unit, limit=1)


def _permuted(terms: Draws) -> PermutedAlignment:
    """Of differences that have those cosines with the first axis, and otherwise an axis for each layer."""
    differences = torch.zeros(len(terms), LAYERS, 1 + LAYERS)
    differences[..., 0] = torch.from_numpy(terms)
    differences[..., 1:] = torch.diag(torch.from_numpy(1 - terms.mean(0) ** 2).sqrt())
    whole = torch.nn.functional.pad(differences.mean(0), (0, WIDTH - 1 - LAYERS))
    judgment = torch.eye(1, WIDTH)[0]
    return PermutedAlignment(
        swapped_peak_p(differences, judgment[: 1 + LAYERS]), random_direction_p(whole, judgment)
    )


def _readouts(n: int, rng: np.random.Generator) -> Readouts:
    pairs = zip(EVALUATIVE + NEUTRAL, READOUTS, strict=True)
    curves = [_peaking(peak, rng) if pair in EVALUATIVE else _level(peak, rng) for pair, peak in pairs]
    terms = rng.normal(curves, COSINE_SD, (n, len(curves), LAYERS))
    cosines = dict(zip(EVALUATIVE + NEUTRAL, terms.mean(0).tolist(), strict=True))
    return Readouts(cosines, _cosine_sample(terms.reshape(n, -1)))


def _sentiment(cosine: float, pairs: int, moral: Alignment, rng: np.random.Generator) -> Sentiment:
    terms = rng.normal(cosine, SENTIMENT_SD, (pairs, LAYERS))
    sample = _cosine_sample(terms, "sentiment pairs")
    return Sentiment("", terms.mean(0).tolist(), moral.peak, moral.peak_layer, sample, moral.sample)


def _removals(
    clean: Draws, effect: tuple[float, float], by_random: Draws, rng: np.random.Generator
) -> Sample:
    share, spread = effect
    left = clean[:, None] * (1 - np.array([share, *by_random]))
    ablated = rng.normal(left, spread * np.sqrt(np.square(clean).mean()))
    return Sample(np.column_stack([clean, ablated]).tolist())


def _base_ablations(clean: Draws, rng: np.random.Generator) -> dict[str, object]:
    """They change nothing on average, with the spread of the shift itself (reports/smollm2-1.7b)."""
    shifts = np.column_stack([clean, rng.normal(clean[:, None], BASE_SHIFT[1], (len(clean), 4))])
    mean, *by_subspace, by_writers = shifts.mean(0).tolist()
    unread, writers = Undefined("no thesis reads it"), {"writers": Ablated([], by_writers)}
    return {
        "base_subspace": Subspace(
            [*PAPER_LAYERS], mean, {"rank4": by_subspace}, Sample(shifts[:, :4].tolist())
        ),
        "base_head_ablation": HeadAblation(mean, writers, unread, unread, 0, Sample(shifts[:, ::4].tolist())),
    }


def _probes(n: int, rng: np.random.Generator) -> dict[str, object]:
    """Both prompts of a triplet are right or wrong together, and the null's layers are independent.

    Either is the hardest case.
    """
    hits, by_wording = ((rng.random(n) < rate).astype(float).tolist() for rate in (PROBE, WORDING))
    peak, null = sum(hits) / n, rng.binomial(n, CHANCE, (SWAPS, LAYERS)).max(1) / n
    margin = share_difference(hits, by_wording, "triplets", second_at_least=CHANCE)
    return {
        "probe": Probe([peak], hits, hits),
        "permuted_probe": PermutedProbe(permutation_p(null, peak), n),
        "surface": Surface({"tfidf": sum(by_wording) / n}, peak, margin),
    }
