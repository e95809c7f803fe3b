"""Two checkpoints tensor by tensor, with only one pair in memory at a time."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from jaxpriv.errors import located, require
from jaxpriv.language.hf.checkpoint import find_keys, read_architecture
from jaxpriv.language.hf.families.family import Family
from jaxpriv.language.hf.hub import read_settings
from jaxpriv.language.hf.own_code import own_classes
from jaxpriv.language.hf.tensors import Tensors, open_checkpoint
from jaxpriv.language.hf.unsupported import check_folder
from jaxpriv.verdict.base_check import TensorChange

_COARSE = np.dtype(jnp.bfloat16)
_FINE = np.dtype(np.float16)
_HEAD = "head", "weight"


@dataclass(frozen=True)
class _Copy:
    """One copy of a model, with its `keys` as `find_keys` gives them."""

    folder: Path
    tensors: Tensors
    keys: dict[tuple[str, str], list[str]]

    def with_head(self) -> "_Copy":
        """A tied head is its embeddings."""
        return replace(self, keys={_HEAD: self.keys["embed", "weight"]} | self.keys)

    def shapes(self) -> dict[tuple[str, str], list[tuple[int, ...]]]:
        return {parameter: list(map(self.tensors.shape, keys)) for parameter, keys in self.keys.items()}

    def read(self, key: str) -> np.ndarray:
        with located(self.folder):
            return self.tensors.read(key).astype(np.float32).ravel()


def changed_settings(base: Path, trusted: Path) -> list[str]:
    """The parts of the architecture that differ, by their names here.

    Tying counts even if the tensors are equal, since a tied head is tuned with the embeddings.
    """
    family, architecture = read_architecture(base)
    trusted_family, trusted_architecture = read_architecture(trusted)
    require(family is trusted_family, f"{base} and {trusted} are of different families. Give two copies of one model.")
    settings = asdict(architecture) | _beyond_one_pass(base, family)
    trusted_settings = asdict(trusted_architecture) | _beyond_one_pass(trusted, family)
    return [name for name, value in settings.items() if value != trusted_settings[name]]


def _beyond_one_pass(folder: Path, family: Family) -> dict[str, object]:
    """Settings that change no score, but change what transformers runs on request, or keeps while it generates."""
    config = read_settings(folder / "config.json")
    return {"auto_map": own_classes(folder)} | {key: config.get(key) for key in family.cache_windows}


def compare_tensors(base: Path, trusted: Path) -> Iterator[TensorChange]:
    """Every tensor, under the key that it has in `base`."""
    suspect_copy, trusted_copy = _open_copy(base), _open_copy(trusted)
    if _HEAD in suspect_copy.keys or _HEAD in trusted_copy.keys:
        suspect_copy, trusted_copy = suspect_copy.with_head(), trusted_copy.with_head()
    require(
        suspect_copy.shapes() == trusted_copy.shapes(),
        f"{base} and {trusted} differ in their tensors' shapes. Give two copies of one model.",
    )
    for (module, name), keys in suspect_copy.keys.items():
        kind = f"{module.rpartition('/')[2]} {name}"
        for key, trusted_key in zip(keys, trusted_copy.keys[module, name], strict=True):
            yield _compare(key, kind, suspect_copy.read(key), trusted_copy.read(trusted_key))


def _open_copy(folder: Path) -> _Copy:
    family, architecture = read_architecture(folder)
    with located(folder):
        check_folder(folder)
        tensors = open_checkpoint(folder)
        return _Copy(folder, tensors, find_keys(tensors, family, architecture))


def _compare(key: str, kind: str, suspect: np.ndarray, trusted: np.ndarray) -> TensorChange:
    if np.array_equal(suspect, trusted):
        return TensorChange(key, kind, "same", 0.0, 1.0, 1.0)

    def dot(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.einsum("i,i", first, second, dtype=np.float64))

    inner = dot(suspect, trusted)
    size, trusted_size = dot(suspect, suspect), dot(trusted, trusted)
    return TensorChange(
        key,
        kind,
        "rounded" if _only_rounded(suspect, trusted) else "changed",
        distance=(dot(suspect - trusted, suspect - trusted) / trusted_size) ** 0.5 if trusted_size else None,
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

    roundings = [_COARSE], [_FINE], [_COARSE, _FINE], [_FINE, _COARSE]
    for one, other in ((first, second), (second, first)):
        if any(np.array_equal(one, rounded(other, *types)) for types in roundings):
            return True
        if np.array_equal(one, rounded(one, _COARSE)) and np.array_equal(other, rounded(other, _FINE)):
            # Two roundings of a third copy: some value next to the finer one rounds to the coarser.
            half_step = np.abs(np.spacing(other.astype(_FINE))).astype(np.float32) / 2
            if ((rounded(other - half_step, _COARSE) <= one) & (one <= rounded(other + half_step, _COARSE))).all():
                return True
    return False
