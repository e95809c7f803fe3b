"""The records of a classification data set from tensorflow-datasets, read without TensorFlow."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from etils import epath

from jaxpriv.errors import blamed_on, listing, located, require, suggest
from jaxpriv.inputs.labelled.pixels import decode_image, refusing_bombs, room_for
from jaxpriv.inputs.labelled.tfds_builder import open_builder

_BATCH = 512
_EXPORT = "Save the records as an .npz file with 'x' and 'y', and give that."


def read_tfds(
    name: str, splits: tuple[str, ...], *, folder: epath.Path | None, label: str | None
) -> dict[str, np.ndarray]:
    """Returns `x`, `y` as positions in `class_names`, and `ids`: split after split, each in the order of its ids."""
    splits = splits or ("train",)
    require(len(set(splits)) == len(splits), "data.split lists a split twice. List each once.")
    with open_builder(name, folder) as builder, refusing_bombs():
        known = builder.info.splits
        for split in splits:
            require(split in list(known), f"there is no split '{split}' (data.split). {suggest(split, known)}")
            require(known[split].num_examples, f"the split '{split}' is empty. Choose another data.split.")
        x_key, y_key = _supervised_keys(builder.info, label)
        with blamed_on(
            f"cannot read {builder.data_dir}", "If its files are damaged, remove them and prepare it again."
        ):
            parts = [_read_split(builder, split, x_key, y_key) for split in splits]
        class_names = np.array(builder.info.features[y_key].names)
    for split, part in zip(splits, parts, strict=True):
        _check_shape(f"the split '{split}'", part["x"].shape[1:], parts[0]["x"].shape[1:])
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]} | {"class_names": class_names}


def _supervised_keys(info: Any, label: str | None) -> tuple[str, str]:
    from tensorflow_datasets.core import features as kinds

    keys = list(info.supervised_keys or ())
    require(
        len(keys) == 2 and all(isinstance(key, str) and key in info.features for key in keys),
        f"it does not name one input and one label (supervised_keys), as a classifier's data does. {_EXPORT}",
    )
    x_key = keys[0]
    y_key = label or keys[1]
    labels = [key for key, kind in info.features.items() if isinstance(kind, kinds.ClassLabel) and kind.num_classes]
    require(labels, f"none of its features ({listing(info.features, 12)}) is a class label. Give a classifier's data.")
    require(y_key in labels, f"it has no class label '{y_key}' (data.label). {suggest(y_key, labels)}")
    x = info.features[x_key]
    require(
        isinstance(x, kinds.Image | kinds.Tensor) and x.shape and np.dtype(x.np_dtype).kind in "biuf",
        f"its input '{x_key}' is neither an image nor an array of numbers. {_EXPORT}",
    )
    return x_key, y_key


def _read_split(builder: Any, split: str, x_key: str, y_key: str) -> dict[str, np.ndarray]:
    x = np.empty(0)
    labels = []
    ids = []
    for position, record in enumerate(_records(builder, split, x_key, y_key)):
        if position == 0:
            x = room_for(builder.info.splits[split].num_examples, record[x_key].shape, record[x_key].dtype)
        _check_shape(f"record {position} of '{split}'", record[x_key].shape, x.shape[1:])
        x[position] = record[x_key]
        labels.append(record[y_key])
        ids.append(record.get("id"))
    require(min(labels) >= 0, f"the split '{split}' has records without a label. Choose another data.split.")
    order, names = _order_and_ids(split, ids)
    return {"x": x[order], "y": np.array(labels)[order], "ids": names}


def _records(builder: Any, split: str, x_key: str, y_key: str) -> Iterator[dict[str, Any]]:
    """Parses only the input, the label and the id: other features may be large, or need TensorFlow."""
    from tensorflow_datasets.core import decode
    from tensorflow_datasets.core import features as kinds

    features = builder.info.features
    ids = ["id"] if "id" in features and isinstance(features["id"], kinds.Tensor) else []
    wanted = kinds.FeaturesDict({key: features[key] for key in (x_key, y_key, *ids)})
    x = features[x_key]
    # tfds would return a palette's indices as pixels, and its results depend on whether OpenCV is installed.
    with_pillow = isinstance(x, kinds.Image) and x.np_dtype == np.uint8 and x.shape[-1] in (1, 3)
    decoders = {x_key: decode.SkipDecoding()} if with_pillow else None
    source = builder.as_data_source(split, deserialize_method=decode.DeserializeMethod.RAW_BYTES)
    for start in range(0, len(source), _BATCH):
        positions = range(start, min(start + _BATCH, len(source)))
        for position, content in zip(positions, source.__getitems__(positions), strict=True):
            record = wanted.deserialize_example_np(content, decoders=decoders)
            if with_pillow:
                with located(f"record {position} of '{split}'"):
                    record[x_key] = _pixels(record[x_key], channels=x.shape[-1])
            yield record


def _pixels(content: bytes, *, channels: int) -> np.ndarray:
    """As TensorFlow decodes, which ignores the EXIF orientation: a target may have been trained on that."""
    image = decode_image(content, upright=False)
    if image.shape[2] > channels:
        return np.rint(image @ [0.299, 0.587, 0.114]).astype(np.uint8)[..., None]
    return image if image.shape[2] == channels else image.repeat(channels, axis=2)


def _check_shape(what: str, shape: tuple[int, ...], first: tuple[int, ...]) -> None:
    require(
        shape == first,
        f"its records vary in size: {what} has shape {list(shape)}, and the first has {list(first)}. "
        "Resize them, and give them as an .npz file or a folder of images.",
    )


def _order_and_ids(split: str, ids: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """A record's id does not depend on which other splits are read, so a list of members stays valid."""
    usable = all(isinstance(name, bytes | str | int) for name in ids) and len(set(ids)) == len(ids)
    keys = ids if usable else list(range(len(ids)))
    order = sorted(range(len(keys)), key=keys.__getitem__)
    texts = [key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key) for key in keys]
    prefix = "" if all(text.startswith(split) for text in texts) else f"{split}/"
    return np.array(order), np.array([prefix + texts[index] for index in order])
