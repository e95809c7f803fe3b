"""A PEFT adapter onto its base. It fails closed, since an adapter that is half applied looks private."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.errors import listing, located, require
from jaxpriv.language import lora
from jaxpriv.language.hf.adapter_config import AdapterConfig
from jaxpriv.language.hf.adapter_file import PREFIX, UNTIE_THE_BASE, WRONG_BASE, AdapterFile, Site, sites_of
from jaxpriv.language.hf.adapter_saved import replace_tensors
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.hf.hub import file_hashes
from jaxpriv.language.hf.tensors import Tensors

_TABLES = ("embed", "positions")


def apply_adapter(base: LanguageModel, folder: Path, config: AdapterConfig) -> LanguageModel:
    """The result shares every tensor of the base that the adapter does not replace."""
    path = folder / "adapter_model.safetensors"
    config = config.spelt_out(base.family, tied=base.tied_in_config)
    with located(folder):
        require(
            path.exists(),
            f"it has no {path.name}. Pickled weights (.bin) are never opened: load the adapter in PEFT, and save it "
            "with save_pretrained.",
        )
        file, sites = AdapterFile(Tensors([path])), sites_of(base)
        factors = [(site, found) for site in sites if (found := _take_factors(file, site, config))]
        params, saved = replace_tensors(base, file, sites, config, adapted=[site for site, _ in factors])
        faults = [f"these tensors fit no module: {listing(file.unused)}"] if file.unused else []
        faults += [f"these are missing: {listing(file.missing)}"] if file.missing else []
        require(not faults, f"the adapter does not fit the base, or its own config: {'; '.join(faults)}. {WRONG_BASE}")
        if config.shares_factors:
            _check_shared_factors(factors)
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


def _take_factors(file: AdapterFile, site: Site, config: AdapterConfig) -> dict[str, Any] | None:
    """A module must have its tensors if the config targets it, and none otherwise."""
    table = site.module in _TABLES
    first, second = ("lora_embedding_A", "lora_embedding_B") if table else ("lora_A.weight", "lora_B.weight")
    key = file.key(site, first, second)
    linear = not table and site.module != "head"
    targeted = any(config.targets(path, linear=linear) for path in site.paths)
    if len(site.shapes["weight"]) != 2:
        return None
    if not (targeted or (site.module == "head" and config.shares_factors)):
        require(
            key is None,
            f"PEFT would ignore the tensor {key}, since adapter_config.json does not target its module. Add "
            f"{site.paths[0]} and any like it to target_modules, or restore the file that PEFT saved.",
        )
        return None
    path = next((path for path in site.paths if key and key.startswith(f"{PREFIX}{path}.")), site.paths[0])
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


def _check_shared_factors(factors: list[tuple[Site, dict[str, Any]]]) -> None:
    """PEFT would load both into one pair of tensors, and so lose those of the embeddings."""
    embed, head = ({site.module: found for site, found in factors}.get(module, {}) for module in ("embed", "head"))
    require(
        all(name in embed and np.array_equal(embed[name], head[name]) for name in ("down", "up")),
        f"ensure_weight_tying makes PEFT tie the head's LoRA to the embeddings', but the two differ. {UNTIE_THE_BASE}",
    )


def _stack(
    factors: list[tuple[Site, dict[str, Any]]], params: dict[str, dict[str, Any]], depth: int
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
