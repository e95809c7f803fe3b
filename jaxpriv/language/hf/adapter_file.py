"""An adapter's tensors, by the module of the base that each belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpriv.errors import listing, require
from jaxpriv.language import lora
from jaxpriv.language.hf.checkpoint import LanguageModel, is_stacked
from jaxpriv.language.hf.families.family import Family
from jaxpriv.language.hf.tensors import Tensors
from jaxpriv.language.hf.unsupported import require_supported

PREFIX = "base_model.model."
WRONG_BASE = "Give the base that the adapter was tuned on. If this is that base, restore the files that PEFT saved."
UNTIE_THE_BASE = "If they were tuned apart, give a base whose head is not tied. Otherwise restore the file PEFT saved."


@dataclass(frozen=True)
class Site:
    """One module of the base, in one layer.

    `layer` is its place in the module's stacked tensors. `shapes` are those of its parameters, matrices as [out, in].
    """

    module: str
    layer: int | None
    paths: tuple[str, ...]
    shapes: dict[str, tuple[int, ...]]

    def of(self, stacked: Any) -> Any:
        """This layer's part of one of the module's tensors."""
        return stacked if self.layer is None else stacked[self.layer]


class AdapterFile:
    """Hands out each tensor once, and remembers what is left and what was needed but absent."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors = tensors
        self.unused = dict.fromkeys(tensors.names())
        self.missing: list[str] = []

    def key(self, site: Site, *suffixes: str) -> str | None:
        """The first key that is left of those made of one of the site's paths and one of `suffixes`."""
        keys = (f"{PREFIX}{path}.{suffix}" for path in site.paths for suffix in suffixes)
        return next((key for key in keys if key in self.unused), None)

    def take(self, site: Site, shape: tuple[int, ...], *suffixes: str, needed: bool = True) -> np.ndarray | None:
        """The tensor under `key`, which must have this `shape`. None if there is none."""
        key = self.key(site, *suffixes)
        if key is None:
            if needed:
                self.missing.append(f"{PREFIX}{site.paths[0]}.{suffixes[0]}")
            return None
        del self.unused[key]
        stored = self.tensors.shape(key)
        grown = site.module in ("embed", "head") and max(stored, default=0) > site.shapes["weight"][0]
        remedy = (
            "The vocabulary has grown: give the resized model from before tuning as the base." if grown else WRONG_BASE
        )
        require(
            stored == shape,
            f"the tensor {key} has the shape {stored}, and the base and adapter_config.json imply {shape}. {remedy}",
        )
        return self.tensors.read(key)

    def skip_other_parts(self, family: Family) -> None:
        """A tuning on texts may adapt the encoder of images too, by the same names, but never changes it."""
        for key in [key for key in self.unused if family.is_other_part(key.removeprefix(PREFIX))]:
            at_its_start = ".lora_" in key and not (".lora_B." in key and self.tensors.read(key).any())
            require_supported(
                at_its_start,
                f"the tensor {key} was tuned, and lies outside the language model",
            )
            del self.unused[key]

    def check_all_taken(self) -> None:
        faults = []
        if self.unused:
            faults.append(f"these tensors fit no module: {listing(self.unused)}")
        if self.missing:
            faults.append(f"these are missing: {listing(self.missing)}")
        require(not faults, f"the adapter does not fit the base, or its own config: {'; '.join(faults)}. {WRONG_BASE}")


def as_named_in(keys: Sequence[str], family: Family) -> Family:
    """The family with the paths that an adapter's keys use, which depend on the class that its base was loaded as."""
    used = (prefix for prefix in family.other_prefixes if any(key.startswith(PREFIX + prefix) for key in keys))
    return family.under(next(used, family.prefix))


def sites_of(base: LanguageModel) -> list[Site]:
    """The head is among them even if it is tied."""
    params = lora.modules(base.variables["params"])
    params.setdefault("head", params["embed"])
    sites = []
    for module, leaves in params.items():
        stacked = is_stacked(module)
        shapes = {name: leaf.shape[1:] if stacked else leaf.shape for name, leaf in leaves.items()}
        for layer, paths in enumerate(base.family.paths(module, base.architecture)):
            peft_paths = base.family.heads if module == "head" else paths[:1]
            sites.append(Site(module, layer if stacked else None, peft_paths, shapes))
    return sites
