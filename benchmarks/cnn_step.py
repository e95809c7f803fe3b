"""A training step of the built-in CNN beside the same network in PyTorch: 128 images of 32 x 32, Adam."""

import argparse
import statistics
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.timing import interleave, ratio
from benchmarks.training import training_steps
from jaxpriv.core.devices import core_count

BATCH, STEPS = 128, 40


def torch_steps(x: np.ndarray, y: np.ndarray, layout: torch.memory_format) -> Callable[[], None]:
    nn = torch.nn
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(64 * 8 * 8, 128), nn.ReLU(), nn.Linear(128, 10)),
    ).to(memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    images, labels = torch.tensor(x).permute(0, 3, 1, 2).contiguous(memory_format=layout), torch.tensor(y)

    def run() -> None:
        for _ in range(STEPS):
            batch = torch.randint(len(labels), (BATCH,))
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(core_count())
    torch.set_flush_denormal(True)
    random = np.random.default_rng(0)
    x, y = random.random((2000, 32, 32, 3), np.float32), random.integers(10, size=2000)
    train, in_lanes, lanes = training_steps({"model": {"name": "cnn"}, "train": {"batch_size": BATCH}}, (x, y), STEPS)
    sides = {
        "PyTorch": torch_steps(x, y, torch.contiguous_format),
        "PyTorch, channels last": torch_steps(x, y, torch.channels_last),
        "jaxpriv, one model": train,
        "jaxpriv, as in a sweep": in_lanes,
    }
    interleave(sides, 1)
    seconds = interleave(sides, rounds)
    seconds["jaxpriv, as in a sweep"] = [each / lanes for each in seconds["jaxpriv, as in a sweep"]]
    best = min(seconds["PyTorch"], seconds["PyTorch, channels last"], key=statistics.median)
    for name, taken in seconds.items():
        print(f"{name}: {1000 * statistics.median(taken) / STEPS:.0f} ms a step, {ratio(best, taken)}")
    print("The target is 0.7x of PyTorch's faster layout")


if __name__ == "__main__":
    main()
