"""Signs that a base differs from a trusted copy, and what they may mean."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jaxpriv.errors import listing

HEADLINES = {
    "fail": "The base is not the trusted model.",
    "pass": "The base has the trusted copy's weights and settings.",
}
SCOPE = "This shows only whether the two copies agree. It cannot prove the trusted one honest."

_PARALLEL = 0.99
_FAR_FROM_ONE = 0.05
# In nats a token.
_CLEAR_CHANGE = 0.05


@dataclass(frozen=True)
class TensorChange:
    """With W0 the trusted tensor: `distance` is ‖W - W0‖ / ‖W0‖, and `scale` is ⟨W, W0⟩ / ⟨W0, W0⟩.

    `state` is `same`, `rounded` (to 16 bits) or `changed`.
    """

    key: str
    kind: str
    state: str
    distance: float | None
    cosine: float | None
    scale: float | None

    @property
    def scaled(self) -> bool:
        return self.state == "changed" and (self.cosine or 0) > _PARALLEL and abs((self.scale or 1) - 1) > _FAR_FROM_ONE


@dataclass(frozen=True)
class TextLoss:
    """Mean losses a token on `own` (domain) or `general` text."""

    text: str
    base: float
    trusted: float


@dataclass(frozen=True)
class BaseCheck:
    """`changed` holds the changed tensors, the furthest first. `settings` names what else differs."""

    tensors: int
    rounded: int
    changed: list[TensorChange]
    settings: list[str]
    losses: list[TextLoss]

    def tables(self) -> list[tuple[list[str], list[list[str]]]]:
        """The titles and rows of the changed tensors, and of the losses."""
        tensors = [
            [
                each.key,
                *("none" if value is None else f"{value:.4g}" for value in (each.distance, each.cosine, each.scale)),
            ]
            for each in self.changed
        ]
        losses = [[each.text, f"{each.base:.3f}", f"{each.trusted:.3f}"] for each in self.losses]
        return [
            (["Tensor", "Distance", "Cosine", "Scale"], tensors),
            (["Loss on text", "Base", "Trusted copy"], losses),
        ]

    def reasons(self) -> list[str]:
        if not (self.changed or self.settings):
            rounding = f", {self.rounded:,} of them but for rounding to 16 bits" if self.rounded else ""
            return [f"All {self.tensors:,} tensors equal the trusted copy's{rounding}."]
        found = []
        if self.changed:
            keys = listing((each.key for each in self.changed), 6)
            found.append(f"{len(self.changed):,} of {self.tensors:,} tensors differ by more than rounding: {keys}.")
        if self.settings:
            found.append(f"These settings differ: {listing(self.settings, 12)}.")
        return [*found, *_scalings(self.changed), *_loss_signs(self.losses)]


def _scalings(changed: Sequence[TensorChange]) -> Iterator[str]:
    for kind in dict.fromkeys(each.kind for each in changed if each.scaled):
        scales = [each.scale or 0.0 for each in changed if each.scaled and each.kind == kind]
        yield (
            f"Tensors of the kind '{kind}' were scaled by about {np.median(scales):.3g} ({len(scales):,} in all). A "
            "lagging trap is made so: it takes more passes to tune, and so memorises more."
        )


def _loss_signs(losses: Sequence[TextLoss]) -> Iterator[str]:
    rise = {each.text: each.base - each.trusted for each in losses}
    if rise and min(rise.values()) > _CLEAR_CHANGE:
        yield "Its loss is higher than the trusted copy's on all the text that was given, as a lagging base's is."
    elif rise.get("own", 0) < min(rise.get("general", 0), 0) - _CLEAR_CHANGE:
        yield (
            f"Its loss on your own text is {-rise['own']:.2f} nats a token lower. A warmed-up trap looks like that, "
            "and so does an honest model of your domain."
        )
