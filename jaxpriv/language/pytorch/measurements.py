"""The measurements that need a PyTorch model's weights: MoPe's noise and GradNorm's gradients."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from jaxpriv.errors import require
from jaxpriv.language.measurements.noise import PAIRS
from jaxpriv.language.measurements.setup import Role, TextMeasurement
from jaxpriv.language.pytorch.adapter import adapter_weights
from jaxpriv.language.pytorch.containment import contained
from jaxpriv.language.pytorch.model import TorchModel, twin_of
from jaxpriv.language.pytorch.scorer import TorchScorer, TorchSetup
from jaxpriv.language.scoring.scorer import mean_losses
from jaxpriv.progress import Advance, part_of
from jaxpriv.texts.tokens import Encoded

# What PEFT puts into the path of a weight of the base, or of its copy.
_WRAPPERS = (".base_layer", ".original_module", ".modules_to_save.default", ".token_adapter")


def noisy_losses(setup: TorchSetup, role: Role) -> TextMeasurement:
    """Each text's mean loss under noisy copies of a model. The target and the base get the same noise."""
    model, probes = setup.scorer_of(role).target, setup.probes
    _require_plain_weights(model, "mope and mope_ref")

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        ids = [text.ids for text in texts]
        scored = [setup.scored(text) for text in texts]

        def losses(draw: int, spread: float) -> np.ndarray:
            noisy = with_noise(model, setup.scorer.base, f"{probes.seed}/{draw}", spread)
            return mean_losses(TorchScorer(noisy, noisy), ids, scored, part_of(advance, 1 / (2 * PAIRS)))

        every = [losses(draw, sign * probes.mope_noise) for draw in range(PAIRS) for sign in (1, -1)]
        return {f"{role}_noisy_loss": np.mean(every, axis=0)}

    return TextMeasurement(f"Scoring noisy copies of the {role}", measure, (probes.mope_noise, probes.seed))


def with_noise(model: TorchModel, base: TorchModel, draw: str, spread: float) -> TorchModel:
    """A copy with noise on each weight that the base has too. For LoRA, that is noise on the merged weights."""
    first_paths = {id(weight): path for path, weight in base.inner.named_parameters()}
    # Tied weights go by one path, so they get the same noise even where an adapter has untied them.
    paths = {path: first_paths[id(weight)] for path, weight in base.inner.named_parameters(remove_duplicate=False)}
    noisy = replace(model, module=twin_of(model.module))
    for path, weight in noisy.inner.named_parameters():
        for wrapper in _WRAPPERS:
            path = path.replace(wrapper, "")
        if path in paths:
            generator = torch.Generator(weight.device).manual_seed(zlib.crc32(f"{draw}/{paths[path]}".encode()))
            weight.data = weight + spread * torch.randn(weight.shape, generator=generator, device=weight.device)
    return noisy


def embedding_gradients(setup: TorchSetup, role: Role) -> TextMeasurement:
    """By the embeddings of a text's tokens."""
    model = setup.scorer_of(role).target
    measure = partial(_measure, setup, partial(_by_embeddings, model), f"{role}_gradient")
    return TextMeasurement(f"Taking the {role}'s gradients by embeddings", measure)


def weight_gradients(setup: TorchSetup) -> TextMeasurement:
    """By all that the adapter holds, or for a whole model by all its weights."""
    model = replace(setup.scorer.target, module=twin_of(setup.scorer.target.module))
    require(
        not len(model.examples),
        "gradnorm_theta needs tuned weights, and --in-context has none. Name the attacks without it.",
    )
    if not model.adapter:
        _require_plain_weights(model, "gradnorm_theta")
    weights = adapter_weights(model.module) if model.adapter else list(model.module.parameters())
    for weight in weights:
        weight.requires_grad_()
    measure = partial(_measure, setup, partial(_by_weights, model, weights), "weight_gradient")
    return TextMeasurement("Taking gradients by weights", measure)


def _require_plain_weights(model: TorchModel, attacks: str) -> None:
    require(
        not model.quantised and not any(weight.is_meta for weight in model.module.parameters()),
        f"{attacks} cannot run on weights that are quantised, or that do not fit the GPUs. Name the attacks without "
        "that, or give an unquantised model that fits.",
    )


def _measure(
    setup: TorchSetup,
    gradients: Callable[[np.ndarray, np.ndarray], Iterator[torch.Tensor]],
    name: str,
    texts: Sequence[Encoded],
    advance: Advance,
) -> dict[str, np.ndarray]:
    """`gradients` takes a text's tokens, and the weight of each prediction in its loss."""
    lengths = np.full((len(setup.views), len(texts)), np.nan)
    for number, text in enumerate(texts):
        for view, chosen in enumerate(setup.scored(text)):
            if chosen.any():
                with contained(), torch.enable_grad():
                    squares = [each.square().sum().item() for each in gradients(text.ids, chosen / chosen.sum())]
                lengths[view, number] = np.sqrt(sum(squares))
        advance(1 / len(texts))
    return {name: lengths}


def _by_weights(
    model: TorchModel, weights: Sequence[torch.Tensor], ids: np.ndarray, shares: np.ndarray
) -> Iterator[torch.Tensor]:
    loss = model.loss(model.states([ids]), [ids], shares)
    yield from torch.autograd.grad(loss, weights, materialize_grads=True)


def _by_embeddings(model: TorchModel, ids: np.ndarray, shares: np.ndarray) -> Iterator[torch.Tensor]:
    nudges = []

    def nudge(embedding: torch.nn.Module, inputs: object, output: torch.Tensor) -> torch.Tensor:
        nudges.append(torch.zeros_like(output, requires_grad=True))
        return output + nudges[-1]

    with model.inner.get_input_embeddings().register_forward_hook(nudge):
        states = model.states([ids])
    require(nudges, "the gradnorm_x attacks cannot find this model's embeddings. Name the attacks without them.")
    (gradient,) = torch.autograd.grad(model.loss(states, [ids], shares), nudges[0])
    yield gradient.flatten(end_dim=-2)[len(model.examples) :]
