"""A PEFT adapter onto its base. It fails closed, since an adapter that is half applied looks private."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.errors import listing, located, require
from jaxpriv.hf.adapter_config import AdapterConfig
from jaxpriv.hf.checkpoint import LanguageModel, is_stacked, is_transposed
from jaxpriv.hf.hub import file_hashes
from jaxpriv.hf.tensors import Tensors
from jaxpriv.models import lora

_PREFIX = "base_model.model."
_TABLES = ("embed", "positions")
_WRONG_BASE = "Give the base that the adapter was tuned on."


@dataclass(frozen=True)
class _Site:
    """One module of the base, in one layer. `shapes` are those of its parameters, matrices as [out, in]."""

    module: str
    layer: int | None
    paths: tuple[str, ...]
    shapes: dict[str, tuple[int, ...]]

    def of(self, stacked: Any) -> Any:
        return stacked if self.layer is None else stacked[self.layer]


class _File:
    """Hands out each tensor once, and remembers what is left and what was needed but absent."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self.unused = dict.fromkeys(tensors.names())
        self.missing: list[str] = []

    def key(self, site: _Site, *suffixes: str) -> str | None:
        keys = (f"{_PREFIX}{path}.{suffix}" for path in site.paths for suffix in suffixes)
        return next((key for key in keys if key in self.unused), None)

    def take(self, site: _Site, shape: tuple[int, ...], *suffixes: str, needed: bool = True) -> np.ndarray | None:
        key = self.key(site, *suffixes)
        if key is None:
            self.missing += [f"{_PREFIX}{site.paths[0]}.{suffixes[0]}"] if needed else []
            return None
        del self.unused[key]
        found = self._tensors.shape(key)
        grown = site.module in ("embed", "head") and max(found, default=0) > site.shapes["weight"][0]
        remedy = "The vocabulary has grown, and the base cannot score the new tokens." if grown else _WRONG_BASE
        require(
            found == shape,
            f"the tensor {key} has the shape {found}, and the base and adapter_config.json imply {shape}. {remedy}",
        )
        return self._tensors.read(key)


def apply_adapter(base: LanguageModel, folder: Path, config: AdapterConfig) -> LanguageModel:
    """The result shares every tensor of the base that the adapter does not replace."""
    path = folder / "adapter_model.safetensors"
    with located(folder):
        require(
            path.exists(),
            f"it has no {path.name}. Pickled weights (.bin) are never opened: load the adapter in PEFT, and save it "
            "with save_pretrained.",
        )
        file, sites = _File(Tensors([path])), _sites(base)
        factors = [(site, found) for site in sites if (found := _take_factors(file, site, config))]
        params, saved = _replace_tensors(base, file, sites, config, adapted=[site for site, _ in factors])
        faults = [f"these tensors fit no module: {listing(file.unused)}"] if file.unused else []
        faults += [f"these are missing: {listing(file.missing)}"] if file.missing else []
        require(not faults, f"the adapter does not fit the base, or its own config: {'; '.join(faults)}. {_WRONG_BASE}")
        adapter = _stack(factors, params, base.architecture.depth)
        require(
            saved or any(map(_has_effect, adapter.values())),
            "the adapter changes nothing: every lora_B, or every lora_A, is zero. Give the weights from after tuning.",
        )
    return replace(
        base,
        architecture=replace(base.architecture, tied="head" not in params),
        variables={"params": lora.nested(params), "lora": jax.device_put(lora.nested(adapter))},
        hashes=file_hashes([folder / "adapter_config.json", path]),
        saved=saved,
    )


def _sites(base: LanguageModel) -> list[_Site]:
    params = lora.modules(base.variables["params"])
    params.setdefault("head", params["embed"])
    return [
        _Site(
            module,
            layer if is_stacked(module) else None,
            paths if module == "head" else paths[:1],
            {name: leaf.shape[is_stacked(module) :] for name, leaf in leaves.items()},
        )
        for module, leaves in params.items()
        for layer, paths in enumerate(base.family.paths(module, base.architecture.depth))
    ]


def _take_factors(file: _File, site: _Site, config: AdapterConfig) -> dict[str, Any] | None:
    """The tensors say which modules are adapted, and each module that the config targets must be among them."""
    table = site.module in _TABLES
    first, second = ("lora_embedding_A", "lora_embedding_B") if table else ("lora_A.weight", "lora_B.weight")
    key = file.key(site, first, second)
    in_a_layer = config.target_modules == "all-linear" and site.layer is not None
    targeted = any(config.targets(path, assumed=in_a_layer) for path in site.paths)
    if len(site.shapes["weight"]) != 2 or not (key or targeted):
        return None
    path = next((path for path in site.paths if key and key.startswith(f"{_PREFIX}{path}.")), site.paths[0])
    (rows, columns), rank = site.shapes["weight"], config.rank(path)
    if table:
        require(not config.use_dora, "use_dora on an embedding is not supported. Merge it, and give it as --model.")
        up, down = file.take(site, (rank, rows), first), file.take(site, (columns, rank), second)
        found = {"up": None if up is None else up.T, "down": None if down is None else down.T}
    else:
        found = {"down": file.take(site, (rank, columns), first), "up": file.take(site, (rows, rank), second)}
        if config.lora_bias:
            found["shift"] = file.take(site, (rows,), "lora_B.bias")
        if config.use_dora:
            found["magnitude"] = file.take(site, (rows,), "lora_magnitude_vector", "lora_magnitude_vector.weight")
    return found | {"scale": np.float32(config.scale(path))}


def _replace_tensors(
    base: LanguageModel, file: _File, sites: list[_Site], config: AdapterConfig, adapted: list[_Site]
) -> tuple[dict[str, dict[str, Any]], dict[str, dict[str, np.ndarray]]]:
    """The base's parameters with those that the adapter saved in their place, and which entries those are."""
    original = lora.modules(base.variables["params"])
    params = {module: dict(leaves) for module, leaves in original.items()}
    saved: dict[str, dict[str, np.ndarray]] = {}

    def put(site: _Site, name: str, where: Any, values: np.ndarray) -> None:
        old = params.setdefault(site.module, dict(original["embed"]))[name]
        exact = old.dtype if old.dtype == values.dtype else jnp.float32
        params[site.module][name] = old.astype(exact).at[where].set(values.astype(exact))
        mask = np.zeros(old.shape[:1] + (1,) * (old.ndim - 1), bool)
        saved.setdefault(site.module, {}).setdefault(name, mask)[where] = True

    for site in sites:
        copied = any(map(config.saves, site.paths))
        for name, shape in site.shapes.items():
            trained = name == "bias" and (config.bias == "all" or (config.bias == "lora_only" and site in adapted))
            flipped = is_transposed(base.family, site.module, len(shape))
            suffixes = (name, f"base_layer.{name}", f"token_adapter.base_layer.{name}")
            values = file.take(site, shape[::-1] if flipped else shape, *suffixes, needed=copied or trained)
            if values is None:
                continue
            values = values.T if flipped else values
            if copied and site.module == "embed":  # PEFT trains a copy, so a tied head stays as it was.
                params.setdefault("head", dict(original["embed"]))
            if copied or trained or (values != site.of(params.get(site.module, params["embed"])[name])).any():
                put(site, name, slice(None) if site.layer is None else site.layer, values)

    for site in (site for site in sites if site.module in ("embed", "head")):
        listed = config.trained_tokens(site.paths[0])
        ids = listed or config.trained_tokens(base.family.names["embed"])
        needed = bool(listed) and (site.module == "embed" or isinstance(config.trainable_token_indices, dict))
        if ids:
            rows, width = site.shapes["weight"]
            require(0 <= min(ids) <= max(ids) < rows, f"trainable_token_indices reach beyond the base's {rows} tokens.")
            suffix = "token_adapter.trainable_tokens_delta"
            needed &= site.module in params
            if (values := file.take(site, (len(ids), width), suffix, needed=needed)) is not None:
                put(site if site.module in params else replace(site, module="embed"), "weight", np.array(ids), values)
    # Tensors that stayed tied in tuning are saved twice, but have one gradient.
    both = "head" not in original and saved.keys() >= {"embed", "head"}
    if both and (params["embed"]["weight"] == params["head"]["weight"]).all():
        del params["head"], saved["head"]
    return params, saved


def _stack(
    factors: list[tuple[_Site, dict[str, Any]]], params: dict[str, dict[str, Any]], depth: int
) -> dict[str, dict[str, np.ndarray]]:
    """Pads each module's factors to its largest rank, and stacks its layers."""
    adapter: dict[str, dict[str, np.ndarray]] = {}
    for site, found in sorted(factors, key=lambda each: -len(each[1]["down"])):
        found = {name: np.asarray(values, np.float32) for name, values in found.items()}
        if "magnitude" in found:
            weight = site.of(params.get(site.module, params["embed"])["weight"])
            plain = {name: jnp.asarray(found[name]) for name in ("down", "up", "scale")}
            found["length"] = np.linalg.norm(lora.merged_weight(weight, plain), axis=1)
        if site.layer is None:
            adapter[site.module] = found
            continue
        empty = {name: np.zeros((depth, *values.shape), np.float32) for name, values in found.items()}
        for name, stacked in adapter.setdefault(site.module, empty).items():
            stacked[site.layer] = np.pad(found[name], _padding(found[name].shape, stacked.shape[1:]))
    return adapter


def _padding(shape: tuple[int, ...], full: tuple[int, ...]) -> Any:
    return [(0, most - size) for size, most in zip(shape, full, strict=True)] or 0


def _has_effect(factors: dict[str, np.ndarray]) -> bool:
    changes = (factors["up"].any() and factors["down"].any()) or factors.get("shift", np.zeros(())).any()
    stretches = "magnitude" in factors and not np.allclose(factors["magnitude"], factors["length"], rtol=1e-6)
    return bool((changes and factors["scale"].any()) or stretches)
