"""The places in a block that can be read and edited."""

from collections.abc import Iterable
from typing import NamedTuple

from mechkit.errors import InputError

# In the order in which a block computes them.
KINDS = ("resid_pre", "heads", "attn_out", "mlp_out", "resid_post")
# The unembedding's input. The engine alone reads it, on a model that has no lens.
UNEMBEDDED = "unembedded"


class Site(NamedTuple):
    """One kind of activation in one block. Layers count from 0.

    `resid_pre` and `resid_post` are the block's input and output, before any final norm. `heads` is the
    input of the attention's output projection: all heads side by side. `attn_out` and `mlp_out` are
    all that attention and the MLP write, before any post-norm or factor.
    """

    kind: str
    layer: int

    def __str__(self) -> str:
        return f"{self.kind}.{self.layer}"


def parse_site(site: Site | str) -> Site:
    """Accepts `Site("heads", 9)` or `"heads.9"`."""
    kind, _, layer = str(site).partition(".")
    if kind not in KINDS or not layer.isdecimal():
        raise InputError(f"unknown site {str(site)!r}; write KIND.LAYER, where KIND is {', '.join(KINDS)}")
    return Site(kind, int(layer))


def check_sites(sites: Iterable[Site], layers: int) -> None:
    for site in sites:
        if parse_site(site).layer >= layers:
            raise InputError(f"there is no site {site}: the model's layers are 0 to {layers - 1}")
