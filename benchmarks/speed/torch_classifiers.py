"""The baselines of the rows on classifiers: tensors in memory, no loader, and fused optimizers."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from benchmarks.speed.side import COMPARED_STEPS
from benchmarks.speed.torch_networks import Network, as_flax, torch_name

torch.set_num_threads(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())
torch.set_flush_denormal(True)  # Adam's moments otherwise turn denormal, which would slow the baseline.


class Given:
    """The records, and each model's first weights and batches."""

    def __init__(self, folder: Path, channels_last: bool = False) -> None:
        self.arrays = dict(np.load(folder / "models.npz"))
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.x, self.y = torch.tensor(self.arrays["x"]).float(), torch.tensor(self.arrays["y"]).long()
        if self.x.ndim == 4:
            self.x = self.x.permute(0, 3, 1, 2).contiguous(memory_format=self.layout)

    def weights(self, model: int) -> dict[str, np.ndarray]:
        own = {key.removeprefix(f"{model}/"): each for key, each in self.arrays.items() if key.startswith(f"{model}/")}
        return {path: values for path, values in own.items() if path != "batches"}

    def network(self, model: int) -> Network:
        return Network(self.weights(model)).to(memory_format=self.layout)

    def batches(self, model: int) -> torch.Tensor:
        return torch.tensor(self.arrays[f"{model}/batches"]).long()


def train(given: Given, model: int, steps: int | None = None, sgd: float | None = None, **privacy: object) -> Network:
    network = given.network(model)
    batches = given.batches(model)[:steps]
    loss = functional.cross_entropy
    if sgd:
        optimizer = torch.optim.SGD(network.parameters(), sgd, momentum=0.9, fused=True)
    else:
        optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    forward = network
    if privacy:
        forward, optimizer, loss = _private(network, optimizer, **privacy)
        batches = [rows[rows >= 0] for rows in batches]
    for rows in batches:
        optimizer.zero_grad()
        loss(forward(given.x[rows]), given.y[rows]).backward()
        optimizer.step()
    return network


def _private(network: Network, optimizer: object, opacus: str, noise: float, batch: int) -> tuple:
    from opacus import grad_sample, optimizers
    from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping

    settings = {"noise_multiplier": noise, "max_grad_norm": 1.0, "expected_batch_size": batch}
    if opacus == "hooks":
        wrapped = grad_sample.GradSampleModule(network)
        return wrapped, optimizers.DPOptimizer(optimizer, **settings), functional.cross_entropy
    wrapped = grad_sample.GradSampleModuleFastGradientClipping(network, max_grad_norm=1.0)
    optimizer = optimizers.DPOptimizerFastGradientClipping(optimizer, **settings)
    return wrapped, optimizer, DPLossFastGradientClipping(wrapped, optimizer, torch.nn.CrossEntropyLoss())


def steps(folder: Path, models: int, channels_last: bool = False, **options: object) -> Callable:
    given = Given(folder, channels_last)

    def run() -> Callable:
        for model in range(models):
            train(given, model, **options)
        return lambda: np.concatenate([train(given, n, COMPARED_STEPS, **options).movement() for n in range(models)])

    return run


def whole_sweep(folder: Path, models: int) -> Callable:
    """Saves each model's logits, and attacks nothing. The answer is the first's log-probability of each label."""
    given = Given(folder)

    def run() -> np.ndarray:
        for model in reversed(range(models)):
            network = train(given, model)
            with torch.inference_mode():
                logits = network(given.x)
            np.save(folder / f"logits-{model}.npy", logits)
        return -functional.cross_entropy(logits, given.y, reduction="none").numpy()[given.arrays["audited"]]

    return run


def batched(folder: Path, size: int, process: int) -> Callable:
    """Eight MLPs, `size` at a time, with each layer's weights stacked for `baddbmm`."""
    given = Given(folder)
    paths = sorted(given.weights(0))

    def train_together(models: range, steps: int | None = None) -> list[np.ndarray]:
        start = [torch.tensor(np.stack([given.weights(model)[path] for model in models])) for path in paths]
        weights = [each.clone().requires_grad_() for each in start]
        optimizer = torch.optim.Adam(weights, 1e-3, fused=True)
        for rows in torch.stack([given.batches(model) for model in models], dim=1)[:steps]:
            optimizer.zero_grad()
            x = given.x[rows]
            for layer in range(0, len(weights), 2):
                x = torch.baddbmm(weights[layer][:, None], x.relu() if layer else x, weights[layer + 1])
            (size * functional.cross_entropy(x.flatten(0, 1), given.y[rows].flatten())).backward()
            optimizer.step()
        return [(now.detach() - before).flatten(1) for now, before in zip(weights, start, strict=True)]

    def run() -> Callable:
        groups = [range(first, first + size) for first in range(8 * process, 8 * process + 8, size)]
        for models in groups:
            train_together(models)
        return lambda: torch.cat([torch.cat(train_together(each, COMPARED_STEPS), dim=1) for each in groups]).numpy()

    return run


def pve(folder: Path, batch: int, steps: int, kl_weight: float, rate: float, chunk: int) -> Callable:
    given = Given(folder)
    network, initial = given.network(0), given.network(1)
    reference = given.x[batch : 2 * batch]

    def loss(params: dict, x: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        """Cross-entropy has the gradient of KL."""
        return -(shares * torch.func.functional_call(network, params, x[None])[0].log_softmax(-1)).sum()

    each_gradient = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0))

    def run() -> np.ndarray:
        params = {name: each.detach().clone() for name, each in network.named_parameters()}
        scores = {name: torch.zeros_like(weight) for name, weight in params.items()}
        prior = initial(reference).detach().softmax(-1)
        labels = functional.one_hot(given.y[:batch], prior.shape[1]).float()
        for _ in range(steps):
            means = {name: torch.zeros_like(weight) for name, weight in params.items()}
            sizes = {name: torch.zeros_like(weight) for name, weight in params.items()}
            for share, x, shares in ((1 - kl_weight, given.x[:batch], labels), (kl_weight, reference, prior)):
                for part in zip(x.split(chunk), shares.split(chunk), strict=True):
                    for name, grads in each_gradient(params, *part).items():
                        means[name].add_(grads.sum(0), alpha=share / batch)
                        sizes[name].add_(grads.abs_().sum(0), alpha=share / batch)
            for name, weight in params.items():
                scores[name] += weight.abs() * sizes[name]
                weight -= rate * means[name]
        return np.concatenate([as_flax(scores[torch_name(path)]) for path in sorted(network.start)])

    return run
