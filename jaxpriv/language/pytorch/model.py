"""A PyTorch language model, and its pass from texts to logits, a few tokens' logits at a time.

Models scale, cap or mask their logits in many ways, so jaxpriv never computes them itself. It takes the hidden states
that reach the head. Then it runs the model on one token, and hands the head a chunk of those states in place of that
token's. `probing.py` checks for each model that this gives what its plain forward pass does.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from jaxpriv.errors import blamed_on

_LOGITS_ON_A_CPU = 2**24
_LOGITS_ON_A_GPU = 2**27


@dataclass(frozen=True, eq=False)
class TorchModel:
    """Weights that are ready to run.

    Attributes:
        module: A model of transformers, or a PEFT model around one.
        hashes: Of the files that it came from.
        context: How many tokens fit after any prompt.
        vocabulary: Token ids must be below this.
        adapter: PEFT's config, if it is a PEFT model.
        examples: Tokens that stand before every text.
        chunks_logits: Whether its logits can be formed a chunk at a time. If not, each text's are formed whole.
        longest_padded: Texts of up to so many tokens may share a batch. Longer ones are run alone.
        new_tokens: For a base, the ids that were added for the tuning. See `scoring/new_tokens.py`.
    """

    module: torch.nn.Module
    hashes: dict[str, str]
    context: int
    vocabulary: int
    adapter: Any = None
    examples: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    chunks_logits: bool = False
    longest_padded: int = 0
    new_tokens: range = range(0)
    # PEFT's name for what it does. Each other task has a class of its own, which lays out its texts in its own way.
    task: ClassVar[str] = "CAUSAL_LM"

    @property
    def inner(self) -> torch.nn.Module:
        """transformers' own model. It holds an adapter's layers, but not a soft prompt."""
        return self.module.get_base_model() if self.adapter else self.module

    @property
    def device(self) -> torch.device:
        """Where its inputs go. Weights that were offloaded move to their device by themselves."""
        first = self.inner.device
        return torch.device("cpu") if first.type == "meta" else first

    @property
    def quantised(self) -> bool:
        return bool(getattr(self.inner, "is_quantized", False))

    def dropout_layers(self) -> list[torch.nn.Module]:
        """Those whose dropout acts in a tuning. The base's own stays off, as it does in JAX."""
        return [layer for path, layer in self.module.named_modules() if path.endswith("lora_dropout")]

    def states(self, texts: Sequence[np.ndarray]) -> torch.Tensor:
        """[predictions, width] for `logits`, with the texts end to end. Each text has two tokens or more."""
        rows = [np.concatenate([self.examples, ids[:-1]]) for ids in texts]
        lengths = np.array([len(row) for row in rows])
        real = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(real.shape, self._plain_token)
        ids[real] = np.concatenate(rows)
        states = self._head_inputs(ids, real) if self.chunks_logits else self._forward(self.module, ids, real)
        predicts = real & (np.arange(real.shape[1]) >= len(self.examples))
        # A soft prompt's places come first.
        return states[:, -real.shape[1] :][torch.as_tensor(predicts, device=states.device)]

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        """[tokens, vocabulary] in float32, from some rows of `states`."""
        if not self.chunks_logits:
            return states.float()
        with self.inner.get_output_embeddings().register_forward_pre_hook(lambda head, inputs: states[None]):
            return self._forward(self.inner, np.full((1, 1), self._plain_token), np.ones((1, 1), bool))[0].float()

    def loss(self, states: torch.Tensor, texts: Sequence[np.ndarray], shares: np.ndarray) -> torch.Tensor:
        """The sum of each prediction's cross-entropy times its share. Its backward pass forms the logits again."""
        counted = torch.as_tensor(np.flatnonzero(shares), device=states.device)
        states, true = states[counted], true_tokens(texts, states.device)[counted]
        weights = torch.as_tensor(shares[shares != 0], dtype=torch.float32, device=states.device)

        def of_chunk(states: torch.Tensor, true: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
            logits = self.logits(states).to(true.device)
            return weights @ torch.nn.functional.cross_entropy(logits, true, reduction="none")

        parts = [(states[chunk], true[chunk], weights[chunk]) for chunk in self.chunks(len(true))]
        if len(parts) == 1:
            return of_chunk(*parts[0])
        return sum(checkpoint(of_chunk, *part, use_reentrant=False) for part in parts)

    def chunks(self, tokens: int) -> Iterator[slice]:
        """The rows of `states` whose logits are formed together."""
        size = max((_LOGITS_ON_A_CPU if self.device.type == "cpu" else _LOGITS_ON_A_GPU) // self.vocabulary, 1)
        return (slice(start, start + size) for start in range(0, tokens, size))

    @property
    def _plain_token(self) -> int:
        """Special tokens lie at the ends of a vocabulary."""
        return self.vocabulary // 2

    def _head_inputs(self, ids: np.ndarray, real: np.ndarray) -> torch.Tensor:
        seen = []

        def keep(head: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
            seen.append(inputs[0])
            return inputs[0][:, :1]

        with self.inner.get_output_embeddings().register_forward_pre_hook(keep):
            self._forward(self.module, ids, real)
        return seen[-1]

    def _forward(self, module: torch.nn.Module, ids: np.ndarray, real: np.ndarray) -> torch.Tensor:
        tokens, mask = (torch.as_tensor(each, dtype=torch.long, device=self.device) for each in (ids, real))
        remedy = "If they are too many for its positions or for the memory, lower --max-tokens."
        with blamed_on(f"{type(self.inner).__name__} fails on {ids.shape[1]:,} tokens of text", remedy):
            return module(input_ids=tokens, attention_mask=mask, use_cache=False, return_dict=True).logits


def plan_batches(models: Sequence[TorchModel], texts: Sequence[np.ndarray], *, share: float = 1) -> list[list[int]]:
    """The numbers of the texts in each batch of that `share` of the usual size. One with no prediction is in none."""
    most_tokens = int(share * (2048 if models[0].device.type == "cpu" else 8192))
    longest_padded = min(model.longest_padded if model.chunks_logits else 0 for model in models)
    before = max(len(model.examples) for model in models)
    lengths = {number: before + len(ids) - 1 for number, ids in enumerate(texts) if len(ids) > 1}
    batches: list[list[int]] = []
    room = 0
    for number in sorted(lengths, key=lambda number: -lengths[number]):
        # A text that is much shorter than the batch's first would be mostly padding.
        if not room or lengths[number] < 0.75 * lengths[batches[-1][0]]:
            batches.append([])
            room = max(most_tokens // lengths[number], 1) if lengths[number] <= longest_padded else 1
        batches[-1].append(number)
        room -= 1
    return batches


def true_tokens(texts: Sequence[np.ndarray], device: torch.device) -> torch.Tensor:
    """The token that each row of `TorchModel.states` predicts."""
    return torch.as_tensor(np.concatenate([ids[1:] for ids in texts]), dtype=torch.long, device=device)


def twin_of(module: torch.nn.Module) -> torch.nn.Module:
    """A copy whose weights share the original's memory. Give one of them new `data`, and only the copy has that."""
    plain = [weight for weight in module.parameters() if type(weight) is torch.nn.Parameter]
    shared = {id(weight): torch.nn.Parameter(weight.detach(), weight.requires_grad) for weight in plain}
    return copy.deepcopy(module, shared)
