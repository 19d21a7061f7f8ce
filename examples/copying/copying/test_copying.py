from mechkit import Gate, bootstrap_mean, claim, thesis

COPIES = Gate("copying.repeat-helps", "a copy")

thesis(
    "copying.late",
    "The copy of a repeated sequence becomes readable in the later layers.",
    gates=[COPIES],
    needs=["copying.later-half"],
    related=["copying.every-checkpoint"],
)


@claim("copying.repeat-helps", rule="the 95% interval of the gain is above 0")
def test_a_repeat_helps(gains, expect):
    """The next letter is likelier when the sequence came before than when it came backwards."""
    expect(bootstrap_mean(gains.by_layer[-1])).interval_above(0)


@claim("copying.later-half", rule="the 95% interval of their difference is above 0", gates=[COPIES])
def test_the_later_half_adds_more(gains, expect):
    """Under the logit lens, the later half of the layers adds more of the gain than the earlier half."""
    middle, last = gains.by_layer[len(gains.by_layer) // 2 - 1], gains.by_layer[-1]
    differences = [(whole - early) - early for early, whole in zip(middle, last, strict=True)]
    expect(bootstrap_mean(differences)).interval_above(0)


@claim("copying.every-checkpoint", rule="the least gain is at least 1 nat", scope="all")
def test_every_checkpoint_copies(all_gains, expect):
    """Every checkpoint gains from a repeat, tuned or not."""
    at_the_last_layer = {row["subject"]: row["gain"] for row in all_gains}
    expect(min(at_the_last_layer.values())).at_least(1)
