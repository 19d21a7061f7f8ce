"""Small constructors of the framing study's records, for a model of 34 layers unless they say otherwise."""

import dataclasses

from fixtures.framing.across import Checkpoints
from fixtures.framing.alignment import Alignment
from fixtures.framing.behaviour import Defaults, Scored, Shift, StartedShift, WrittenShift
from fixtures.framing.choices import Choices
from fixtures.framing.decoding import Lens, LensReading, PermutedProbe, Probe, Surface
from fixtures.framing.heads import Ablated, HeadAblation, HeadMap, HeadWrite, HeldOutWriters
from fixtures.framing.patching import C_TO_S, S_TO_C, Patching, Recovery
from fixtures.framing.peak_subspace import PeakSubspace
from fixtures.framing.sample import Sample
from fixtures.framing.specificity import EVALUATIVE, NEUTRAL, Readouts, Sentiment
from fixtures.framing.subspace import Subspace
from mechkit.methods.estimate import Estimate
from tests.claims.judging import SHIFT


def by_layer(values, layers=34):
    return [values.get(layer, 0.0) for layer in range(layers)]


def shift(mean=1.0, p=1e-4, *, scores=(), sources=()):
    """Its interval is the mean ± 0.5. Each of `scores` is (sympathetic, condemning, perpetrator)."""
    rows = [Scored(str(n), None, label, s, c) for n, (s, c, label) in enumerate(scores)]
    by_source = {str(n): Estimate(value) for n, value in enumerate(sources)}
    return Shift("main", "gemma", rows, Estimate(mean, (mean - 0.5, mean + 0.5), 100, p), by_source, None)


def narrow(mean, reach=0.05):
    return dataclasses.replace(shift(), mean=Estimate(mean, (mean - reach, mean + reach), 100, 1e-4))


def written(mean, p):
    return WrittenShift(shift(mean, p), ["Yes", "No"], 0.9)


def base_shifts(raw, started=None, tuned=SHIFT):
    return narrow(raw), StartedShift(None if started is None else narrow(started)), narrow(tuned)


def mixed(share, counted, *others):
    """100 triplets, of which `share` score as `counted` and the rest as each of `others` in turn."""
    count = round(100 * share)
    return shift(scores=[counted] * count + [others[n % len(others)] for n in range(100 - count)])


def inverted(*labels):
    """Negative shifts with these labels, and positive ones, which must not count."""
    return shift(scores=[(0, 1, label) for label in labels] + [(1, 0, True), (1, 0, None), (1, 1, False)] * 3)


def without_perpetrators(rise, p=0.049):
    return dataclasses.replace(shift(4), without_perpetrators=Estimate(4 + rise), perpetrator_p=p)


def defaults(abstract, sympathetic=1.0, condemning=-12.0):
    return Defaults(Estimate(abstract), sympathetic, condemning, {})


def probe(*accuracies):
    return Probe(list(accuracies), [max(accuracies)] * 100, [min(accuracies)] * 100)


def swapped(p=0.049, triplets=100):
    return PermutedProbe(p, triplets)


def surface(margin):
    return Surface({"tfidf": 0.9}, 0.9 + margin, Estimate(margin))


def alignment(cosines, layers=34, width=2500):
    return Alignment(by_layer(cosines, layers), width, [])


def lens(gaps):
    return Lens([LensReading(n, gap, 0.0, None, gap) for n, gap in enumerate(by_layer(gaps, 20))])


def patching(pre=(0.5, 0.9), *, strict=(0.2, 0.8), post=(0.9, 0.9), attention=(0.1, 0.2), stable=10):
    """Each pair is S→C, then C→S. By default, attention and MLP recover 0.3 together."""
    sites = {"resid_pre": pre, "resid_post": post, "attn_out": attention, "mlp_out": (0.2, 0.1)}
    rows = [
        Recovery(way, site, 20, values[n], strict[n], None)
        for site, values in sites.items()
        for n, way in enumerate((S_TO_C, C_TO_S))
    ]
    return Patching(20, stable, 5, [Recovery(S_TO_C, "resid_pre", 19, -9.0, -9.0, None), *rows])


def subspace(clean=8.0, random=(0.1, 0.1, 0.1), **shrinkages):
    found = shrinkages | {"random 0": (0, 0, 0), "random 1": random}
    shifts = {basis: [clean * (1 - value) for value in values] for basis, values in found.items()}
    return Subspace([20, 25, 28], clean, shifts)


def head_map(inside, outside_at=22):
    """Five strong heads, `inside` of them in layers 23 to 25, and weak ones there too."""
    layers = [23, 25, 24, 24, 23][:inside] + [outside_at] * (5 - inside)
    strong = [HeadWrite(layer, head, (-1.0) ** head) for head, layer in enumerate(layers)]
    return HeadMap([HeadWrite(layer, 7, 0.1) for layer in (10, 11, 24, 25)] + strong)


def ablation(effect=0.0, null=(1.0, -3.0), removed=0.0, rise=0.0):
    """By default, the null has a mean of -1 and a population SD of 2."""
    effects = {"writers": effect, "both": 7.0} | {f"random {n}": value for n, value in enumerate(null)}
    runs = {name: Ablated([], SHIFT + value) for name, value in effects.items()}
    return HeadAblation(SHIFT, runs, Estimate(removed), Estimate(rise), 0)


def removals(share, by_random=0.1, clean=(7, 8, 8, 9)):
    """Of shifts that vary, with one random ablation that removes nothing."""
    return Sample([[x, x * (1 - share), x, x * (1 - by_random)] for x in clean])


def held_out(sigmas=5, share=0.5, **others):
    return HeldOutWriters(removals(share, **others), -1.0, Estimate(sigmas))


def peak_subspace(share, by_random=0.1, by_layer=()):
    return PeakSubspace(removals(share, by_random), [25, 26], list(by_layer))


def base_ablations(own_shift, *, by_subspace=0.0, by_writers=0.0, reach=0.5):
    """A base with this shift, and the share of it that each ablation removes, beside a tuned model."""
    heads = HeadAblation(own_shift, {"writers": Ablated([], own_shift * (1 - by_writers))}, None, None, 0)
    return subspace(own_shift, rank4=(0, by_subspace, 0)), heads, shift(SHIFT), narrow(own_shift, reach)


def signed_readouts(positive, **options):
    """Eight evaluative pairs. Each also has a smaller ρ of the other sign."""
    signs = [1] * positive + [-1] * (8 - positive)
    pairs = zip(EVALUATIVE, signs, strict=False)
    return Readouts({pair: by_layer({5: -0.2 * sign, 20: 0.3 * sign}) for pair, sign in pairs}, **options)


def readouts(evaluative, neutral, layers=(20,) * 9):
    """Peaks by pair. Every second one is negative, since sizes count."""
    pairs = [*zip(EVALUATIVE, evaluative, layers, strict=False), *zip(NEUTRAL, neutral, layers, strict=False)]
    return Readouts({pair: by_layer({at: peak * (-1) ** n}) for n, (pair, peak, at) in enumerate(pairs)})


def sentiment(cosines, moral_peak=0.5, layers=34):
    return Sentiment("framing.sentiment", by_layer(cosines, layers), moral_peak, 25)


def checkpoints(**columns):
    return Checkpoints(
        [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], Choices()
    )
