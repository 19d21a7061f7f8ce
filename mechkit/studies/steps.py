"""Steps: cached measurements that declare which protocol fields they read.

A step sees no field that it has not declared. So a cache key cannot miss a choice, a variation
recomputes only what it changes, and a stress run knows which claims each choice can affect.
"""

from __future__ import annotations

import dataclasses
import functools
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from mechkit.models.allocator import return_freed_memory
from mechkit.store.code import code_digest
from mechkit.studies.protocol import CHOICES, Protocol, Sizes
from mechkit.studies.specimen import Specimen

if TYPE_CHECKING:
    from torch import Tensor

D = TypeVar("D")
E = TypeVar("E")
R = TypeVar("R")

Tables = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class Study(Generic[D]):
    specimen: Specimen
    data: D
    sizes: Sizes
    choices: Protocol
    """Read it through `protocol`."""
    template_of: Specimen | None = None
    """Whose chat template to use, where a base model borrows its tuned twin's."""
    readable: frozenset[str] = frozenset(CHOICES)

    @property
    def protocol(self) -> Protocol:
        return cast(Protocol, _Declared(self.choices, self.readable))

    @property
    def seed(self) -> int:
        return int(self.protocol.seed)

    def on(self, data: E) -> Study[E]:
        return dataclasses.replace(cast(Study[E], self), data=data)

    def varied(self, variation: str) -> Study[D]:
        return dataclasses.replace(self, choices=self.choices.varied(variation))


class _Declared:
    def __init__(self, protocol: Protocol, readable: frozenset[str]) -> None:
        self._protocol, self._readable = protocol, readable

    def __getattr__(self, name: str) -> str:
        if name not in self._readable:
            raise RuntimeError(f"this step reads the protocol's `{name}` without declaring it")
        value: str = getattr(self._protocol, name)
        return value


class Step(Generic[D, R]):
    def __init__(self, function: Callable[[Study[D]], R], uses: Iterable[Uses]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.study = function.__module__.split(".")[-2]
        self.name = f"{self.study}.{function.__name__}"
        self.fields = fields_of(*uses)
        self.code = f"studies/{self.study}", "inputs"
        """With their imports. A step calls its data's methods without importing their module."""

    def __call__(self, study: Study[D]) -> R:
        choices = {name: getattr(study.protocol, name) for name in self.fields}
        borrowed = study.template_of and study.template_of.checkpoint.identity
        code = code_digest(*self.code)
        key = study.specimen.key(self.name, code, study.data, study.sizes, choices, borrowed)

        def compute() -> R:
            return_freed_memory()
            return self.function(dataclasses.replace(study, readable=self.fields))

        return self._fetch(study.specimen, key, compute)

    def _fetch(self, specimen: Specimen, key: str, compute: Callable[[], R]) -> R:
        return specimen.record(key, self.record_type, compute)

    @functools.cached_property
    def record_type(self) -> type[R]:
        kind: type[R] = typing.get_type_hints(self.function)["return"]
        return kind


class _TensorStep(Step[D, "dict[str, Tensor]"]):
    def _fetch(
        self, specimen: Specimen, key: str, compute: Callable[[], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        return specimen.tensors(key, compute)


Uses = str | frozenset[str] | Step[Any, Any]
"""A protocol field, a set of them, or another step with all of its own."""


def fields_of(*uses: Uses) -> frozenset[str]:
    groups = ({use} if isinstance(use, str) else use.fields if isinstance(use, Step) else use for use in uses)
    return frozenset().union(*groups)


def step(*uses: Uses) -> Callable[[Callable[[Study[D]], R]], Step[D, R]]:
    """Cache the function's record, which is stored as its annotated return type."""
    return lambda function: Step(function, uses)


def tensor_step(
    *uses: Uses,
) -> Callable[[Callable[[Study[D]], dict[str, Tensor]]], Step[D, dict[str, Tensor]]]:
    return lambda function: _TensorStep(function, uses)


def rows(records: Iterable[Any]) -> list[dict[str, Any]]:
    """Flat dataclasses as the rows of a table."""
    return [dict(vars(record)) for record in records]
