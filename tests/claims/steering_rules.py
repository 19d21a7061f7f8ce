"""Records on either side of each steering rule's bounds."""

from fixtures.steering.vocabulary import Projection, StrongVectors, Vocabulary
from mechkit.methods.estimate import Estimate, Undefined
from tests.claims.judging import Rule
from tests.claims.steering_records import (
    BOTH,
    CONVERSE,
    ECHO,
    HOPELESS,
    NEITHER,
    PROBED,
    SAND,
    UNPROBED,
    ahead_of,
    best_depths,
    beyond_chance,
    cells,
    dialects,
    first_letter,
    gaps_in_depth,
    geometry,
    mixed,
    named,
    patch_distances,
    probed,
    recovered,
    sand_deltas,
    tracking,
    transfer,
    tuned_lens,
    unread,
)

# Decodable by polarity, which the comparison with the tuned lens does not use.
_SAND_BY_TOKENS = BOTH | {"lens_first_token": 0.1}
_NOISE = CONVERSE | {"task": "sentiment_flip", "lens": 0.99, "polarity_p": 0.05}

RULES = {
    "steering.beats-zero-shot": Rule(lambda x: ahead_of("zero_shot", x), [0.1], [0.09]),
    "steering.rarely-destructive": Rule(
        lambda x: cells({"harmed": round(100 * x), "templates": 10}, {"harmed": 0, "templates": 90}),
        [0.05],
        [0.06],
    ),
    "steering.nears-five-shot": Rule(lambda x: ahead_of("five_shot", x), [-0.1, 0.2], [-0.11]),
    "steering.first-letter-steers": Rule(
        first_letter,
        [0.3],
        [0.29],
        [first_letter(0.9, random=0.9), first_letter(0.9, p=0.05)],
        [named("iid_mean")],
    ),
    "steering.morphology-strong": Rule(
        lambda x: named("iid_mean", past_tense=x, plural=0.9),
        [0.75],
        [0.74],
        [named("iid_mean", past_tense=0.9, plural=0.74)],
        [named("iid_mean", plural=0.9)],
    ),
    "steering.negative-controls-weak": Rule(
        lambda x: named("iid_mean", reverse_word=x, sentiment_flip=0.1),
        [0.45],
        [0.46],
        [named("iid_mean", reverse_word=0.1, sentiment_flip=0.46)],
        [named("iid_mean", reverse_word=0.1)],
    ),
    "steering.tracks-zero-shot": Rule(
        lambda x: tracking("zero_shot", x, 5), [0.6], [0.59], not_applicable=[tracking("zero_shot", 0.9, 4)]
    ),
    "steering.instruct-helps": Rule(
        lambda x: (named("iid_mean", a=0.5 + 2 * x), named("iid_mean", a=0.5)), [0.01], [0]
    ),
    "steering.transfer-gap-small": Rule(lambda x: transfer(gap=x), [-0.1, 0.2], [-0.11]),
    "steering.transfer-source-quality": Rule(lambda x: transfer(quality=x), [0.7], [0.69]),
    "steering.transfer-style-invariant": Rule(lambda x: transfer(style=x), [-0.05, 0.05], [-0.06, 0.06]),
    "steering.cosine-uninformative": Rule(lambda x: geometry(cosine=x), [-0.25, 0.25], [-0.26, 0.26]),
    "steering.cosine-adds-little": Rule(lambda x: geometry(added=x), [0.02], [0.021]),
    "steering.cosine-uninformative-within-tasks": Rule(
        lambda x: geometry(within=x), [-0.2, 0.2], [-0.21, 0.21]
    ),
    "steering.task-explains-transfer": Rule(lambda x: geometry(task=x), [0.3], [0.29]),
    "steering.dissociation-common": Rule(
        lambda x: geometry(alike=100, dissociated=round(100 * x)),
        [0.25],
        [0.24],
        not_applicable=[geometry(alike=0), geometry(alike=29, dissociated=29)],
    ),
    "steering.pc1-uninformative": Rule(
        lambda x: tracking("pc1_share", x),
        [0.25, -0.99],
        [0.26],
        not_applicable=[tracking("pc1_share", 0, 4)],
    ),
    "steering.norm-uninformative": Rule(lambda x: geometry(norm=x), [-0.2, 0.2], [-0.21, 0.21]),
    "steering.some-cell-unread": Rule(
        lambda x: cells(unread(0.9), unread(x), unread(0, p=1) | ECHO, unread(0, iid_best=0.1)),
        [0.1],
        [0.11],
        [cells(unread(0, p=0.025), unread(0.9, p=0.5))],
        [cells(unread(0, p=1) | ECHO)],
    ),
    "steering.sand-exists": Rule(
        lambda x: mixed(x, SAND, [BOTH, CONVERSE, NEITHER, SAND | ECHO]), [0.05], [0.04]
    ),
    "steering.largest-gap": Rule(
        lambda x: cells(
            {"iid_best": 0.2 + x, "lens": 0.2}, {"iid_best": 0.2, "lens": 1.0}, ECHO | {"lens": 0.0}
        ),
        [0.5],
        [0.49],
        not_applicable=[cells(ECHO | {"lens": 0.0})],
    ),
    "steering.sand-converse-rare": Rule(
        lambda x: mixed(x, CONVERSE, [BOTH, SAND, NEITHER, _NOISE]), [0.1], [0.11], [cells(BOTH | ECHO)]
    ),
    "steering.steering-meets-lens": Rule(
        lambda x: cells(BOTH, NEITHER, _NOISE, *[CONVERSE] * x),
        [0],
        [1],
        [cells(CONVERSE | {"task": "sentiment_flip"})],
    ),
    "steering.early-steer-late-read": Rule(
        lambda x: gaps_in_depth(0, x, 0.9, at_edge=3),
        [0.25],
        [0.225],
        not_applicable=[gaps_in_depth(), gaps_in_depth(0.5, 0.5, at_edge=3)],
    ),
    "steering.sand-persists-tuned-lens": Rule(
        lambda x: mixed(
            x,
            _SAND_BY_TOKENS | {"tuned_lens": 0.1},
            [_SAND_BY_TOKENS | {"tuned_lens": 0.11}],
            ignored=[NEITHER | {"lens_first_token": 0.0, "tuned_lens": 0.0}],
        ),
        [0.9],
        [0.89],
        not_applicable=[cells(BOTH | {"lens_first_token": 0.5, "tuned_lens": 0.0})],
    ),
    "steering.tuned-lens-no-gain": Rule(tuned_lens, [0.01, -0.5], [0.011]),
    "steering.dialect-grows-with-depth": Rule(
        lambda x: tuned_lens(r=x), [0.5], [0.49], not_applicable=[tuned_lens(r=0.9, layers=4)]
    ),
    "steering.dialect-hurts-readability": Rule(dialects, [-0.82], [-0.8, 0.99]),
    "steering.vocabulary-incoherent": Rule(
        lambda x: Vocabulary([Projection("a", "T1", 1, 2 * x, 0.0), Projection("a", "T1", 3, 0.0, 0.1)]),
        [0.1],
        [0.11],
        [Vocabulary([Projection("a", "T1", 1, 0.0, 0.11)])],
    ),
    "steering.strong-vectors-incoherent": Rule(
        lambda x: StrongVectors([], Estimate(x)),
        [0.1],
        [0.11],
        not_applicable=[StrongVectors([], Undefined("none"))],
    ),
    "steering.probe-splits-sand": Rule(
        lambda x: mixed(
            x,
            SAND | PROBED,
            [SAND | row for row in UNPROBED],
            ignored=[BOTH | PROBED, *(SAND | row for row in HOPELESS)],
        ),
        [0.2, 0.8],
        [0.19, 0.81],
        [cells(*[SAND | PROBED] * 4)],
        [cells(*[SAND | PROBED] * 3, BOTH | PROBED)],
    ),
    "steering.probe-control-vetoes-color": Rule(
        lambda x: probed("object_color", x),
        [0.04, -0.5],
        [0.05],
        [probed("object_color", 0, real=0.09)],
        [probed("hypernym", 0), *(cells(row | {"task": "object_color"}) for row in HOPELESS)],
    ),
    "steering.probe-reads-hypernym": Rule(
        lambda x: probed("hypernym", x),
        [0.05],
        [0.04],
        [probed("hypernym", 0.09, real=0.09)],
        [probed("object_color", 0.1), *(cells(row | {"task": "hypernym"}) for row in HOPELESS)],
    ),
    "steering.delta-tracks-steering": Rule(
        lambda x: tracking("largest_delta", x),
        [0.4],
        [0.39],
        not_applicable=[tracking("largest_delta", 0.9, 4)],
    ),
    "steering.family-mechanism": Rule(
        lambda x: ("mistral" if x > 0.3 else "llama31", sand_deltas(x)),
        [0.5, 0.15],
        [0.49, 0.16],
        [("mistral", sand_deltas(0.1)), ("gemma2", sand_deltas(0.9))],
        [("mistral", cells(BOTH | {"largest_delta": 1}))],
    ),
    "steering.patch-recovers-easy": Rule(
        lambda x: recovered(x, gain=None if x > 0.65 else 0.05),
        [0.6, 0.7],
        [0.59],
        [recovered(0.7, gain=0.04)],
        not_applicable=[
            named("recovery", past_tense=1, plural=1, first_letter=1),
            named("recovery", past_tense=None, plural=None, first_letter=None, antonym=None),
        ],
    ),
    "steering.patch-fails-hard": Rule(
        lambda x: mixed(
            x,
            {"task": "reverse_word", "recovery": 0.009},
            [{"task": "sentiment_flip", "recovery": 0.01}],
            ignored=[{"task": "reverse_word", "recovery": None}, {"task": "plural", "recovery": 0.0}],
        ),
        [0.5],
        [0.49],
        not_applicable=[named("recovery", reverse_word=None)],
    ),
    "steering.best-layers-early": Rule(
        best_depths,
        [0.25],
        [0.275],
        not_applicable=[best_depths(0.1, whole_grid=False), best_depths(0.1, layers=7)],
    ),
    "steering.patch-peaks-at-steering": Rule(
        lambda x: patch_distances(0, x, 0.9),
        [0.2],
        [0.21],
        not_applicable=[patch_distances(), patch_distances(0, whole_grid=False)],
    ),
    "controls.steering-beats-random": Rule(lambda x: ahead_of("random_mean", x), [0.05], [0.04]),
    "controls.steering-beats-wrong-task": Rule(lambda x: ahead_of("wrong_task_mean", x), [0.05], [0.04]),
    "controls.steering-survives-held-out": Rule(
        lambda x: cells({"held_out_gain": 2 * x}, {"held_out_gain": 0.0}), [0.05], [0.04]
    ),
    "controls.lens-reads": Rule(
        lambda x: beyond_chance((0.05, 0.001), (x, 0.04), (0.9, 0.05)),
        [0.11],
        [0.1],
        [beyond_chance((0.9, 0.05))],
    ),
    "controls.probe-positive-control": Rule(
        lambda x: mixed(
            x,
            CONVERSE | PROBED,
            [BOTH | row for row in UNPROBED],
            ignored=[SAND | PROBED, *(BOTH | row for row in HOPELESS)],
        ),
        [0.5],
        [0.49],
        not_applicable=[cells(SAND | PROBED)],
    ),
}
