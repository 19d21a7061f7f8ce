"""Whether one checkpoint can have been made from another."""

from mechkit.subject.subject import Subject, executor_of


def why_unrelated(tuned: Subject, base: Subject) -> str | None:
    """Tuning may add tokens, and pruning may remove layers."""
    start = f"{base.name} is not the base of {tuned.name}"
    for part in ("layers", "width", "heads"):
        ours, theirs = getattr(tuned.shape, part), getattr(base.shape, part)
        if ours > theirs if part == "layers" else ours != theirs:
            return f"{start}: their shapes differ ({part}: {theirs} against {ours})"
    if not _share_a_vocabulary(tuned, base):
        return f"{start}: their tokenizers differ"
    return None


def _share_a_vocabulary(tuned: Subject, base: Subject) -> bool:
    ours, theirs = executor_of(tuned), executor_of(base)
    # The digests are cached, so that most warm runs load no tokenizer.
    return ours.vocabulary_digest == theirs.vocabulary_digest or ours.source.tokens.extends(
        theirs.source.tokens
    )


def pruning(tuned: Subject, base: Subject) -> str | None:
    """In words, if there is any."""
    ours, theirs = tuned.shape.layers, base.shape.layers
    return None if ours == theirs else f"{tuned.name} has {ours} layers, and {base.name} has {theirs}"
