"""The Location30 sweep beside a careful PyTorch loop. Both train 16 models and take their logits on every record.

jaxpriv is timed once compiled, then from a cold start, and then as a whole default audit. Each stores its results.
"""

import argparse
import statistics
import tempfile
from dataclasses import replace

import jax
import numpy as np
import torch
from etils import epath

import jaxpriv
from benchmarks.timing import interleave, ratio
from jaxpriv.core.devices import core_count
from jaxpriv.shadows.run import run_sweep, run_work
from jaxpriv.shadows.work import prepare_work
from jaxpriv.signals.store import FolderStore
from jaxpriv.workflows.inputs import Objects, load_inputs
from jaxpriv.workflows.study import prepare_audit

MODELS, EPOCHS, BATCH = 16, 30, 64


def torch_sweep(x: torch.Tensor, y: torch.Tensor, member: np.ndarray) -> np.ndarray:
    outputs = []
    for row in member:
        own_x, own_y = x[row], y[row]
        layers = [torch.nn.Linear(x.shape[1], 256), torch.nn.ReLU(), torch.nn.Linear(256, 128), torch.nn.ReLU()]
        model = torch.nn.Sequential(*layers, torch.nn.Linear(128, int(y.max()) + 1))
        optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
        for batch in torch.cat([torch.randperm(len(own_y)) for _ in range(EPOCHS)]).split(BATCH):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(own_x[batch]), own_y[batch]).backward()
            optimizer.step()
        with torch.inference_mode():
            outputs.append(model(x).numpy())
    return np.stack(outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="location30.npz; docs/results.md says where to get it")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    config = {
        "data": {"source": arguments.data},
        "model": {"name": "mlp", "hidden": [256, 128]},
        "train": {"epochs": EPOCHS, "batch_size": BATCH},
        "shadows": {"count": MODELS},
    }
    logits_only = load_inputs(config, {"attacks.names": ["loss"]}, Objects())
    planned = prepare_audit(logits_only, None)
    labels = planned.sweep.examples.y
    x, y = torch.tensor(planned.sweep.examples.x), torch.tensor(labels).long()
    torch.set_num_threads(core_count())
    torch.set_flush_denormal(True)  # Adam's moments otherwise turn denormal, which would slow the baseline.
    logits = {}

    with tempfile.TemporaryDirectory() as empty:  # With a folder, the work includes storing the weights.
        work = prepare_work(replace(planned.sweep, store=FolderStore(epath.Path(empty))))

    def compiled() -> None:
        with tempfile.TemporaryDirectory() as folder:
            sweep = replace(planned.sweep, store=FolderStore(epath.Path(folder)))
            run_work(sweep, work, progress=False)
            logits["jaxpriv"] = np.stack([sweep.measured(order, "logits")[:, 0] for order in sweep.orders])

    def cold() -> None:
        jax.clear_caches()
        with tempfile.TemporaryDirectory() as folder:
            run_sweep(prepare_audit(logits_only, epath.Path(folder)).sweep, progress=False)

    def whole_audit() -> None:
        jax.clear_caches()
        with tempfile.TemporaryDirectory() as folder:
            jaxpriv.audit(config, folder, progress=False)

    def theirs() -> None:
        logits["PyTorch"] = torch_sweep(x, y, planned.splits.member)

    sides = {"jaxpriv": compiled, "PyTorch": theirs, "cold": cold, "whole": whole_audit}
    seconds = interleave(sides, arguments.rounds)
    for name, outputs in logits.items():
        accuracy = (outputs.argmax(axis=-1) == labels)[~planned.splits.member].mean()
        print(f"{name}: {MODELS / statistics.median(seconds[name]):.2f} models a second, test accuracy {accuracy:.1%}")
    print(f"Sweep against PyTorch: {ratio(seconds['PyTorch'], seconds['jaxpriv'])}; the target is 2.5x")
    print(f"With reading, tracing and compiling: {ratio(seconds['PyTorch'], seconds['cold'])}")
    print(f"With gradient norms, ten attacks and the report as well: {ratio(seconds['PyTorch'], seconds['whole'])}")


if __name__ == "__main__":
    main()
