"""How well the wording alone tells two classes of text apart."""

import re
from collections.abc import Sequence

import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor

from mechkit.methods.logistic import Sparse, held_out_logits
from mechkit.methods.probes import held_out_margins

_PRONOUNS = (
    "i me my mine myself",
    "we us our ours",
    "you your yours",
    "he him his she her hers they them their",
)


def surface_hits(texts: Sequence[str], labels: Sequence[int], groups: Sequence[int]) -> dict[str, Tensor]:
    """By kind of feature, [texts]: 1 where logistic regression (C = 1) is right without the text's group."""
    words = [re.findall(r"\w+", text.lower()) for text in texts]
    counts = {
        "length": [[len(text), len(found)] for text, found in zip(texts, words, strict=True)],
        "pronouns": [[sum(map(found.count, kind.split())) for kind in _PRONOUNS] for found in words],
    }
    margins = {
        name: held_out_margins(torch.tensor(x).double()[:, None], labels, groups, c=1.0, scale="all_rows")
        for name, x in counts.items()
    }
    tfidf = Sparse(TfidfVectorizer(token_pattern=r"\w+|[^\w\s]").fit_transform(texts))
    y, fold = torch.tensor(labels).double(), torch.tensor(groups).unique(return_inverse=True)[1]
    margins = {"tfidf": held_out_logits(tfidf, y, fold, c=1.0)} | margins
    return {name: ((found[0] > 0) == y.bool()).double() for name, found in margins.items()}
