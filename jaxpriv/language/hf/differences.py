"""Two checkpoints tensor by tensor, with only one pair in memory at a time."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from jaxpriv.errors import located, require
from jaxpriv.language.hf.checkpoint import find_keys, read_architecture
from jaxpriv.language.hf.families.family import Family
from jaxpriv.language.hf.hub import read_settings
from jaxpriv.language.hf.own_code import own_classes
from jaxpriv.language.hf.tensors import open_checkpoint
from jaxpriv.language.hf.unsupported import check_folder
from jaxpriv.verdict.base_check import TensorChange

_SHORT_TYPES = (np.dtype(jnp.bfloat16), np.dtype(np.float16))


def changed_settings(base: Path, trusted: Path) -> list[str]:
    """The parts of the architecture that differ, by their names here.

    Tying counts even if the tensors are equal, since a tied head is tuned with the embeddings.
    """
    (family, own), (other_family, other) = read_architecture(base), read_architecture(trusted)
    require(family is other_family, f"{base} and {trusted} are of different families. Give two copies of one model.")
    ours, theirs = asdict(own) | _beyond_one_pass(base, family), asdict(other) | _beyond_one_pass(trusted, family)
    return [name for name, value in ours.items() if value != theirs[name]]


def _beyond_one_pass(folder: Path, family: Family) -> dict[str, object]:
    """Settings that change no score, but change what transformers runs on request, or keeps while it generates."""
    config = read_settings(folder / "config.json")
    return {"auto_map": own_classes(folder)} | {key: config.get(key) for key in family.cache_windows}


def compare_tensors(base: Path, trusted: Path) -> Iterator[TensorChange]:
    """Every tensor, under the key that it has in `base`."""
    files, keys = [], []
    for folder in (base, trusted):
        family, architecture = read_architecture(folder)
        with located(folder):
            check_folder(folder)
            files.append(open_checkpoint(folder))
            keys.append(find_keys(files[-1], family, architecture))
    if any(("head", "weight") in own for own in keys):  # A tied head is its embeddings.
        keys = [{("head", "weight"): own["embed", "weight"]} | own for own in keys]
    shapes = [
        {place: [file.shape(key) for key in found] for place, found in own.items()}
        for file, own in zip(files, keys, strict=True)
    ]
    require(
        shapes[0] == shapes[1], f"{base} and {trusted} differ in their tensors' shapes. Give two copies of one model."
    )
    for (module, name), found in keys[0].items():
        for key, other in zip(found, keys[1][module, name], strict=True):
            with located(base):
                own = files[0].read(key).astype(np.float32).ravel()
            with located(trusted):
                yield _compare(
                    key,
                    f"{module.removeprefix('layers/')} {name}",
                    own,
                    files[1].read(other).astype(np.float32).ravel(),
                )


def _compare(key: str, kind: str, own: np.ndarray, trusted: np.ndarray) -> TensorChange:
    if np.array_equal(own, trusted):
        return TensorChange(key, kind, "same", 0.0, 1.0, 1.0)

    def dot(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.einsum("i,i", first, second, dtype=np.float64))

    inner, size, trusted_size = dot(own, trusted), dot(own, own), dot(trusted, trusted)
    return TensorChange(
        key,
        kind,
        "rounded" if _only_rounded(own, trusted) else "changed",
        distance=(dot(own - trusted, own - trusted) / trusted_size) ** 0.5 if trusted_size else None,
        cosine=inner / (size * trusted_size) ** 0.5 if size and trusted_size else None,
        scale=inner / trusted_size if trusted_size else None,
    )


def _only_rounded(first: np.ndarray, second: np.ndarray) -> bool:
    """Exactly so, since a tolerance would hide a change that is smaller than rounding."""

    def rounded(values: np.ndarray, *types: np.dtype) -> np.ndarray:
        with np.errstate(over="ignore"):
            for each in types:
                values = values.astype(each)
        return values.astype(np.float32)

    coarse, fine = _SHORT_TYPES
    for one, other in ((first, second), (second, first)):
        if any(
            np.array_equal(one, rounded(other, *path)) for path in ([coarse], [fine], [coarse, fine], [fine, coarse])
        ):
            return True
        if np.array_equal(one, rounded(one, coarse)) and np.array_equal(other, rounded(other, fine)):
            # Two roundings of a third copy: some value next to the finer one rounds to the coarser.
            half_step = np.abs(np.spacing(other.astype(fine))).astype(np.float32) / 2
            if ((rounded(other - half_step, coarse) <= one) & (one <= rounded(other + half_step, coarse))).all():
                return True
    return False
