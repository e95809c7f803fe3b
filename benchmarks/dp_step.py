"""A DP-SGD step of the Location30 MLP beside both of Opacus's modes: Poisson batches of 256 on average, and Adam."""

import argparse
import statistics
import warnings
from collections.abc import Callable

import numpy as np
import opacus
import torch

from benchmarks.timing import interleave, ratio
from benchmarks.training import training_steps
from jaxpriv.core.devices import core_count

RECORDS, FEATURES, CLASSES, BATCH, NOISE = 4000, 446, 30, 256, 2.0


def opacus_steps(x: np.ndarray, y: np.ndarray, mode: str, steps: int) -> Callable[[], None]:
    """Batches are drawn from tensors in memory, since Opacus's loader would cost more than the step."""
    nn, features, labels = torch.nn, torch.tensor(x), torch.tensor(y)
    model = nn.Sequential(nn.Linear(FEATURES, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, CLASSES))
    model, optimizer, *rest = opacus.PrivacyEngine(accountant="rdp").make_private(
        module=model,
        optimizer=torch.optim.Adam(model.parameters(), 1e-3, fused=True),
        criterion=nn.CrossEntropyLoss(),
        data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(features, labels), BATCH),
        noise_multiplier=NOISE,
        max_grad_norm=1.0,
        grad_sample_mode=mode,
    )
    criterion = rest[0] if mode == "ghost" else nn.CrossEntropyLoss()

    def run() -> None:
        for _ in range(steps):
            batch = (torch.rand(len(labels)) < BATCH / len(labels)).nonzero()[:, 0]
            optimizer.zero_grad()
            criterion(model(features[batch]), labels[batch]).backward()
            optimizer.step()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    warnings.simplefilter("ignore", UserWarning)
    torch.set_num_threads(core_count())
    torch.set_flush_denormal(True)
    random = np.random.default_rng(0)
    x, y = (random.random((RECORDS, FEATURES)) < 0.12).astype(np.float32), random.integers(CLASSES, size=RECORDS)
    config = {
        "model": {"name": "mlp"},
        "train": {"batch_size": BATCH},
        "defense": {"name": "dp_sgd", "noise_multiplier": NOISE},
    }
    steps = {"Opacus, hooks": 10, "Opacus, ghost clipping": 300, "jaxpriv, one model": 300}
    train, in_lanes, lanes = training_steps(config, (x, y), 300)
    sides = {
        "Opacus, hooks": opacus_steps(x[::2], y[::2], "hooks", steps["Opacus, hooks"]),
        "Opacus, ghost clipping": opacus_steps(x[::2], y[::2], "ghost", steps["Opacus, ghost clipping"]),
        "jaxpriv, one model": train,
        "jaxpriv, as in a sweep": in_lanes,
    }
    steps["jaxpriv, as in a sweep"] = 300 * lanes
    interleave(sides, 1)
    seconds = {name: [each / steps[name] for each in taken] for name, taken in interleave(sides, rounds).items()}
    best = min(seconds["Opacus, hooks"], seconds["Opacus, ghost clipping"], key=statistics.median)
    for name, taken in seconds.items():
        print(f"{name}: {1000 * statistics.median(taken):.1f} ms a step, {ratio(best, taken)}")
    print("The target is 2x of Opacus's faster mode")


if __name__ == "__main__":
    main()
