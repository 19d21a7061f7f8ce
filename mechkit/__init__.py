"""Interpretability claims as pytest tests. The names in `__all__` are the public interface.

They are imported on first use: the plugin loads into every pytest run, and must not bring torch along.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mechkit.engine.edits import AblateHeads, Add, ProjectOut, Replace
    from mechkit.errors import MechkitError, NotApplicable
    from mechkit.methods.estimate import Estimate
    from mechkit.methods.geometry import cosine, orthogonalised, principal_directions, random_basis
    from mechkit.methods.heads import matched_random_heads, top_heads
    from mechkit.methods.probes import probe_accuracy
    from mechkit.methods.stats import bootstrap_mean, sign_flip_p
    from mechkit.plugin.claim import Gate, claim
    from mechkit.plugin.expect import Expect
    from mechkit.plugin.thesis import thesis
    from mechkit.report.storage import load_report
    from mechkit.studies.subject import Subject

__all__ = [
    "AblateHeads",
    "Add",
    "Estimate",
    "Expect",
    "Gate",
    "MechkitError",
    "NotApplicable",
    "ProjectOut",
    "Replace",
    "Subject",
    "bootstrap_mean",
    "claim",
    "cosine",
    "load_report",
    "matched_random_heads",
    "orthogonalised",
    "principal_directions",
    "probe_accuracy",
    "random_basis",
    "sign_flip_p",
    "thesis",
    "top_heads",
]

_HOMES = {
    "engine.edits": ("AblateHeads", "Add", "ProjectOut", "Replace"),
    "errors": ("MechkitError", "NotApplicable"),
    "methods.estimate": ("Estimate",),
    "methods.geometry": ("cosine", "orthogonalised", "principal_directions", "random_basis"),
    "methods.heads": ("matched_random_heads", "top_heads"),
    "methods.probes": ("probe_accuracy",),
    "methods.stats": ("bootstrap_mean", "sign_flip_p"),
    "plugin.claim": ("Gate", "claim"),
    "plugin.expect": ("Expect",),
    "plugin.thesis": ("thesis",),
    "report.storage": ("load_report",),
    "studies.subject": ("Subject",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"mechkit.{module}"), name)
    raise AttributeError(f"module 'mechkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
