"""The folders that the LiRA research script writes (tensorflow/privacy, research/mi_lira_2021).

ROOT/y_train.npy                      the labels
ROOT/EXPERIMENT/keep.npy              the members
ROOT/EXPERIMENT/logits/EPOCH.npy      [records, 1, queries, classes]
ROOT/EXPERIMENT/ckpt/EPOCH.npz
ROOT/EXPERIMENT/hparams.json
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from etils import epath

from jaxpriv.errors import InputError, listing, located, require
from jaxpriv.inputs.arrays import as_flags, read_npy
from jaxpriv.inputs.json_values import read_json
from jaxpriv.inputs.labelled.labels import flat_labels
from jaxpriv.signals import outputs
from jaxpriv.signals.imported import Models, Truth
from jaxpriv.signals.model_files import visible
from jaxpriv.storage import as_path, is_remote

_LABELS, _KEEP, _SETTINGS = "y_train.npy", "keep.npy", "hparams.json"
# The settings that tell apart the experiments of one recipe.
_OWN_SETTINGS = ("seed", "expid")


@dataclass(frozen=True)
class _Experiment:
    """`logits` is the file of the last epoch."""

    folder: epath.Path
    logits: epath.Path

    @property
    def place(self) -> str:
        return f"{self.folder.name}/logits/{self.logits.name}"

    @property
    def epoch(self) -> int:
        return int(self.logits.stem)


def holds_experiments(folder: epath.Path) -> bool:
    """Whether this is the script's root, or one of its experiments."""
    return _is_experiment(folder) or any(map(_is_experiment, visible(folder)))


def models_in_experiments(folder: epath.Path) -> Models:
    """An experiment is the target, and those beside it are its shadows. In a root, the last is the target."""
    named = _is_experiment(folder)
    # Only `.` and `..` are resolved, so that a link to an experiment elsewhere has its shadows beside the link.
    folder = folder if is_remote(folder) or folder.name not in ("", "..") else as_path(folder.resolve())
    root = folder.parent if named else folder
    homes = [path for path in visible(root) if _is_experiment(path) or (path / "logits").is_dir()]
    home = folder if named else _stand_in(homes)
    target, *shadows = (_find(path) for path in (home, *(path for path in homes if path.name != home.name)))
    _check_is_latest(target)

    shape = _read_logits(target).shape
    labels, member = _labels(root, shape), _members(target, shape[0])
    count, nobody = len(labels), np.zeros(len(labels), bool)
    with located(f"{home.name}/{_KEEP}"):
        outputs.check_sides(member[:count], nobody)
    classes = tuple(str(number) for number in range(shape[-1]))
    truth = Truth(labels, member[:count], nobody, np.arange(count).astype(str), None, classes)
    table = np.array([_members(each, count)[:count] for each in shadows], bool).reshape(len(shadows), count)

    def logits(wanted: np.ndarray) -> Iterator[np.ndarray]:
        for each in (target, *(each for each, used in zip(shadows, wanted, strict=True) if used)):
            own = _read_logits(each)
            require(
                own.shape == shape,
                f"{each.place} has {_describe(own.shape)}, but {target.place} has {_describe(shape)}. Run the "
                "inference alike for all.",
            )
            yield own

    assumed = [f"The target is {home.name} at epoch {target.epoch}. Other experiments served only as its shadows."]
    if len(member) > count:
        assumed.append(f"There are logits for only the first {count:,} of {len(member):,} records.")
    notes = list(assumed)
    if unlike := [f"{each.folder.name} ({each.epoch})" for each in shadows if each.epoch != target.epoch]:
        notes.append(f"These shadows' logits are from another epoch: {listing(unlike)}.")
    return Models(truth, [each.folder.name for each in shadows], table, logits, notes, assumed)


def _is_experiment(folder: epath.Path) -> bool:
    try:
        return folder.is_dir() and (folder / _KEEP).exists()
    except PermissionError:
        return False


def _stand_in(homes: list[epath.Path]) -> epath.Path:
    """Any of one recipe's models can stand for the rest. Otherwise the user must say which is meant."""
    choose = f"Give the folder of the model to be judged, such as {homes[-1].name}; those beside it are its shadows."
    odd = [path.name for path in homes if not path.name.startswith("experiment")]
    require(not odd, f"{listing(odd)} is not named like an experiment, so the target is in doubt. {choose}")
    first, *others = map(_recipe, homes)
    for path, own in zip(homes[1:], others, strict=True):
        unlike = [key for key in first | own if repr(first.get(key)) != repr(own.get(key))]
        require(
            not unlike,
            f"{homes[0].name} and {path.name} differ in {listing(unlike)}, so the target is in doubt. {choose}",
        )
    epochs = sorted({_find(path).epoch for path in homes})
    require(len(epochs) == 1, f"the logits end at epochs {listing(epochs)}, so the target is in doubt. {choose}")
    return homes[-1]


def _recipe(home: epath.Path) -> dict[str, Any]:
    if not (home / _SETTINGS).exists():
        return {}
    with located(f"{home.name}/{_SETTINGS}"):
        settings = read_json(home / _SETTINGS)
        require(isinstance(settings, dict), "it must hold one object of settings.")
    return {key: value for key, value in settings.items() if key not in _OWN_SETTINGS}


def _by_epoch(folder: epath.Path, suffix: str) -> list[epath.Path]:
    files = visible(folder) if folder.is_dir() else []
    numbered = [path for path in files if path.suffix == suffix and re.fullmatch(r"[0-9]+", path.stem)]
    return sorted(numbered, key=lambda path: int(path.stem))


def _find(home: epath.Path) -> _Experiment:
    with located(home.name):
        files = _by_epoch(home / "logits", ".npy")
        require(files, "it has no logits/EPOCH.npy. Run the script's inference.py, or move this experiment away.")
    return _Experiment(home, files[-1])


def _check_is_latest(target: _Experiment) -> None:
    """An earlier epoch has memorised less than the weights that would be released."""
    for saved in _by_epoch(target.folder / "ckpt", ".npz")[-1:]:
        require(
            int(saved.stem) <= target.epoch,
            f"{target.folder.name} was trained to epoch {int(saved.stem)}, but its last logits are of epoch "
            f"{target.epoch}. Run the script's inference.py again.",
        )


def _read_logits(experiment: _Experiment) -> np.ndarray:
    """[N, A, K]. Ports of the script leave out the axis of length 1, or that of the queries too."""
    with located(experiment.place):
        values = read_npy(experiment.logits)
        shape = values.shape
        values = values[:, 0] if values.ndim == 4 and shape[1] == 1 else values
        if values.ndim not in (2, 3) or 0 in shape:
            raise InputError(f"it has shape {list(shape)}. It needs [records, 1, queries, classes].")
        return outputs.as_logits(values, "", "it")


def _describe(shape: tuple[int, ...]) -> str:
    return f"{shape[0]} records, {shape[1]} queries and {shape[2]} classes"


def _labels(root: epath.Path, shape: tuple[int, ...]) -> np.ndarray:
    """The script's --dataset_size takes the first records, and leaves the labels whole."""
    require(
        (root / _LABELS).exists(),
        f"there is no {_LABELS} beside the experiments. Save each record's class there, in the order of {_KEEP}.",
    )
    with located(_LABELS):
        labels = flat_labels(read_npy(root / _LABELS), "it")
        require(len(labels) >= shape[0], f"it has {len(labels)} labels for {shape[0]} records. Give one each.")
        outputs.check_labels(labels[: shape[0]], "the labels", classes=shape[-1])
    return labels[: shape[0]]


def _members(experiment: _Experiment, records: int) -> np.ndarray:
    with located(f"{experiment.folder.name}/{_KEEP}"):
        keep = read_npy(experiment.folder / _KEEP)
        require(
            keep.ndim == 1 and len(keep) >= records,
            f"it has shape {list(keep.shape)}, but there are logits for {records} records. Give a flag for each.",
        )
        return as_flags(keep, "keep")
