"""How well the wording alone tells two classes of text apart."""

import re
from collections.abc import Sequence

import torch
from sklearn.feature_extraction.text import TfidfVectorizer

from mechkit.methods.logistic import Sparse, held_out_logits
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
    counts = {
        "length": [[len(text), len(found)] for text, found in zip(texts, words, strict=True)],
        "pronouns": [[sum(map(found.count, kind.split())) for kind in _PRONOUNS] for found in words],
    }
    accuracies = {
        name: float(probe_accuracy(torch.tensor(x, dtype=torch.float64)[:, None], labels, groups, c=1.0))
        for name, x in counts.items()
    }
    tfidf = Sparse(TfidfVectorizer(token_pattern=r"\w+|[^\w\s]").fit_transform(texts))
    y, fold = torch.tensor(labels).double(), torch.tensor(groups).unique(return_inverse=True)[1]
    right = (held_out_logits(tfidf, y, fold, c=1.0) > 0) == y.bool()
    return {"tfidf": float(right.double().mean())} | accuracies
