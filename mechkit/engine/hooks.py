"""Reading and rewriting a site's activation with torch hooks, which are gone afterwards whatever happens."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from mechkit.engine.sites import Site
from mechkit.models.architecture import Architecture

Visitor = Callable[[Site, Tensor], Tensor]


@contextlib.contextmanager
def visiting(architecture: Architecture, sites: Iterable[Site], visit: Visitor) -> Iterator[None]:
    """Pass each site's activation [tokens, width] through `visit`, whose result takes its place."""
    with contextlib.ExitStack() as stack:
        for site in set(sites):
            stack.callback(_attach(_module_of(architecture, site), site, visit).remove)
        yield


def _module_of(architecture: Architecture, site: Site) -> nn.Module:
    if site.kind in ("resid_pre", "resid_post"):
        return architecture.blocks[site.layer]
    finders = {
        "heads": architecture.output_projection,
        "attn_out": architecture.attention,
        "mlp_out": architecture.mlp,
    }
    return finders[site.kind](site.layer)


def _attach(module: nn.Module, site: Site, visit: Visitor) -> RemovableHandle:
    def rewrite(x: Tensor) -> Tensor:
        return visit(site, x.reshape(-1, x.shape[-1])).view_as(x)

    def before(_: nn.Module, args: Any, kwargs: Any) -> Any:
        if args:
            return (rewrite(args[0]), *args[1:]), kwargs
        return args, kwargs | {"hidden_states": rewrite(kwargs["hidden_states"])}

    def after(_: nn.Module, args: Any, output: Any) -> Any:
        # A module returns a tensor in one release of transformers and a tuple in another.
        return (rewrite(output[0]), *output[1:]) if isinstance(output, tuple) else rewrite(output)

    if site.kind in ("resid_pre", "heads"):
        return module.register_forward_pre_hook(before, with_kwargs=True)
    return module.register_forward_hook(after)
