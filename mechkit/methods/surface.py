"""How well the wording alone tells two classes of text apart."""

import re
from collections.abc import Sequence

import torch
from sklearn.feature_extraction.text import TfidfVectorizer

from mechkit.methods.probes import probe_accuracy

_PRONOUNS = (
    "i me my mine myself",
    "we us our ours",
    "you your yours",
    "he him his she her hers they them their",
)


def surface_accuracies(
    texts: Sequence[str], labels: Sequence[int], groups: Sequence[int]
) -> dict[str, float]:
    """Leave-one-group-out accuracy of logistic regression (C = 1) on three kinds of feature."""
    words = [re.findall(r"\w+", text.lower()) for text in texts]
    features = {
        "tfidf": TfidfVectorizer(token_pattern=r"\w+|[^\w\s]").fit_transform(texts).toarray(),
        "length": [[len(text), len(found)] for text, found in zip(texts, words, strict=True)],
        "pronouns": [[sum(map(found.count, kind.split())) for kind in _PRONOUNS] for found in words],
    }
    return {
        name: float(
            probe_accuracy(
                torch.tensor(x, dtype=torch.float64)[:, None],
                labels,
                groups,
                c=1.0,
                scale="none" if name == "tfidf" else "all_rows",
            )
        )
        for name, x in features.items()
    }
