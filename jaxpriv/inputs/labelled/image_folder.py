"""Images in a folder per class: `ROOT/CLASS/...`, or `ROOT/SPLIT/CLASS/...` as in CINIC-10."""

import os
import posixpath
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from etils import epath

from jaxpriv.errors import InputError, listing, located, require, suggest
from jaxpriv.inputs.labelled.pixels import decode_image, refusing_bombs, room_for
from jaxpriv.storage import is_remote

_SPLITS = {"train": "train", "test": "test", "valid": "valid", "val": "valid", "validation": "valid"}
_IMAGE = re.compile(r".*\.(png|jpe?g|bmp|webp|gif|tiff?|heic|avif)", re.IGNORECASE)
# Anything else in a class's folder has to be an image, so that none is lost to an unusual name.
_CLUTTER = re.compile(
    r"\..*|__MACOSX|__pycache__|@eaDir|Thumbs\.db|Icon\r|README|LICEN[CS]E|.*:Zone\.Identifier"
    r"|.*\.(txt|md|rst|pdf|html?|csv|tsv|jsonl?|xml|ya?ml|ini|log|py|ipynb|sh)",
    re.IGNORECASE,
)
_DEEPEST = 16
_THREADS = 4
_TINY_PIXELS = 64 * 64
_IMAGES_PER_TASK = 64


def read_image_folder(root: epath.Path, splits: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Returns `x` as uint8 [N, H, W, C], `y` as positions in `class_names`, and `ids`, the paths below `root`."""
    split_folders = _split_folders(root, split_is_given=bool(splits))
    require(
        split_folders or not splits, "it has no train, valid or test folder, so data.split does not apply. Remove it."
    )
    parts = _chosen_folders(split_folders, splits or ("train",)) if split_folders else [""]
    # The training split numbers the classes, so that a number means the same whichever splits are read.
    leading = [name for name in split_folders if name.lower() == "train"] or split_folders or [""]
    classes = sorted({name for part in leading for name in _subfolders(root, part)})
    labels: dict[str, int] = {}
    for part in parts:
        labels.update(_labelled_files(root, part, classes))
    return {
        "x": _decode_all(root, list(labels)),
        "y": np.array(list(labels.values())),
        "ids": np.array([_printable(file) for file in labels]),
        "class_names": np.array([_printable(name) for name in classes]),
    }


def _split_folders(root: epath.Path, *, split_is_given: bool) -> list[str]:
    """The folders that are splits. There are none if `root` holds the classes itself."""
    folders = _subfolders(root, "")
    split_folders = [name for name in folders if name.lower() in _SPLITS]
    if len(split_folders) == 1 and len(folders) > 1 and not split_is_given:  # A train may also be a vehicle.
        require(
            _loose_images(root, split_folders[0]),
            f"'{split_folders[0]}' could be a split or a class. Set data.split to it, or rename the class's folder.",
        )
        return []
    return split_folders


def _chosen_folders(split_folders: list[str], splits: tuple[str, ...]) -> list[str]:
    chosen = []
    for split in splits:
        alike = [name for name in split_folders if _SPLITS[name.lower()] == _SPLITS.get(split.lower())]
        require(alike, f"there is no folder for the split '{split}' (data.split). {suggest(split, split_folders)}")
        require(len(alike) == 1 or split in alike, f"data.split could mean {listing(alike)}. Give the folder's name.")
        chosen.append(split if split in alike else alike[0])
    require(len(set(chosen)) == len(chosen), "data.split lists a split twice. List each once.")
    return chosen


def _labelled_files(root: epath.Path, part: str, classes: list[str]) -> Iterator[tuple[str, int]]:
    loose = _loose_images(root, part)
    names = _subfolders(root, part)
    require(not loose, f"no class is given for {listing(loose, 1)}. Put every image in a folder named for its class.")
    require(names, f"there are no images in {part or 'this folder'}. Lay them out as CLASS/NAME.png.")
    for name in names:
        folder = posixpath.join(part, name)
        require(name in classes, f"{folder} is a class that the training split lacks. Rename or remove the folder.")
        files = sorted(_files_below(root, folder))
        require(files, f"the class {folder} has no images. Add some, or remove the folder.")
        label = classes.index(name)
        yield from ((file, label) for file in files)


def _files_below(root: epath.Path, folder: str) -> Iterator[str]:
    require(folder.count("/") < _DEEPEST, f"{folder} is nested too deeply. Remove any link that leads in a circle.")
    for name in _names(root, folder):
        path = f"{folder}/{name}"
        if _is_folder(root, path):
            yield from _files_below(root, path)
        else:
            yield path


def _subfolders(root: epath.Path, folder: str) -> list[str]:
    return [name for name in _names(root, folder) if _is_folder(root, posixpath.join(folder, name))]


def _loose_images(root: epath.Path, folder: str) -> list[str]:
    return [posixpath.join(folder, name) for name in _names(root, folder) if _IMAGE.fullmatch(name)]


def _is_folder(root: epath.Path, path: str) -> bool:
    return not _IMAGE.fullmatch(path) and (root / path).is_dir()  # Asking costs a request in a bucket.


def _names(root: epath.Path, folder: str) -> list[str]:
    try:
        return sorted(path.name for path in (root / folder).iterdir() if not _CLUTTER.fullmatch(path.name))
    except OSError as error:
        raise InputError(f"cannot list {folder or 'it'}: {error.strerror or error}. Check its permissions.") from error


def _printable(name: str) -> str:
    """A name that is not UTF-8, as from an old zip file, could not be written into a report."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _decode_all(root: epath.Path, files: list[str]) -> np.ndarray:
    def fill(start: int) -> int:
        """Decodes a run of files straight into `x`, and returns the most channels that any has."""
        channels = 1
        for index, file in enumerate(files[start : start + _IMAGES_PER_TASK], start):
            image = _decode(root, file)
            require(
                image.shape[:2] == (height, width),
                f"{file} is {image.shape[1]} x {image.shape[0]} pixels, but {files[0]} is {width} x {height}. "
                "Resize the images to one size.",
            )
            x[index] = image
            channels = max(channels, image.shape[2])
        return channels

    with refusing_bombs():
        height, width, _ = _decode(root, files[0]).shape
        x = room_for(len(files), (height, width, 3), np.dtype(np.uint8))
        # A tiny local image is all Python's work, and threads would only queue for the interpreter.
        with ThreadPoolExecutor(_THREADS if height * width > _TINY_PIXELS or is_remote(root) else 1) as pool:
            channels = max(pool.map(fill, range(0, len(files), _IMAGES_PER_TASK)))
    return np.ascontiguousarray(x[..., :channels])


def _decode(root: epath.Path, file: str) -> np.ndarray:
    with located(file):
        try:
            content = (root / file).read_bytes()
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror or error}. Mend or remove it.") from error
        return decode_image(content, upright=True)
