"""How many devices share one copy of a base."""

from pathlib import Path
from typing import Literal

import jax
from rich.filesize import decimal

from jaxpriv import hosts
from jaxpriv.compute import devices
from jaxpriv.compute.trees import count_entries
from jaxpriv.errors import require
from jaxpriv.language.hf.checkpoint import read_architecture
from jaxpriv.language.transformer import parameter_shapes

DevicesPerModel = int | Literal["auto"]

# Weights, two moments, a gradient and its sum, in float32.
BYTES_PER_TRAINED_ENTRY = 20
# The rest is left to the batches.
_SHARE_FOR_WEIGHTS = 0.5


def choose_devices(folder: Path, wanted: DevicesPerModel, *, models: int = 1, trained_whole: bool = False) -> int:
    """For `auto`, the fewest that leave room to work. Only a number that divides the base's width will do.

    `models` of its size are held at once, and if `trained_whole` an optimizer's state too.
    """
    architecture = read_architecture(folder)[1]
    fewest = min(hosts.gather(jax.local_device_count(), "devices"))
    most = fewest if wanted == "auto" else min(wanted, fewest)
    counts = [count for count in range(1, most + 1) if architecture.width % count == 0]
    stored = sum(path.stat().st_size for path in folder.glob("model*.safetensors"))
    free = devices.free_device_bytes()
    require(
        stored <= counts[-1] * free,
        f"{folder}: this base needs about {decimal(stored // counts[-1])} on each of {counts[-1]} devices, and "
        f"{decimal(free)} is free. Spread it over more, or choose a smaller one or a copy in bfloat16.",
    )
    if wanted != "auto":
        return counts[-1]
    needed = models * stored
    if trained_whole:
        needed += BYTES_PER_TRAINED_ENTRY * count_entries(parameter_shapes(architecture))
    return next((count for count in counts if needed <= _SHARE_FOR_WEIGHTS * free * count), counts[-1])
