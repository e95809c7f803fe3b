"""A sequence-to-sequence model, such as T5 or BART, in the form that the scorer and the tuner take.

A text is one array: the length of the prompt, the prompt's tokens, and then the answer's. The encoder reads the prompt,
and the decoder predicts the answer. Nothing predicts the prompt, so every model gives its tokens the same flat logits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
import transformers

from jaxpriv.errors import blamed_on, located, require
from jaxpriv.language.hf.unsupported import SCORE_BY_HAND, check_folder
from jaxpriv.language.pytorch.checkpoint import load_module, read_config, text_sizes
from jaxpriv.language.pytorch.containment import contained
from jaxpriv.language.pytorch.model import TorchModel

# In nats.
_ROUNDING = 2e-3


@dataclass(frozen=True, eq=False)
class EncoderDecoder(TorchModel):
    """Its `context` holds for the prompt and for the answer, each alone."""

    task: ClassVar[str] = "SEQ_2_SEQ_LM"

    def states(self, texts: Sequence[np.ndarray]) -> torch.Tensor:
        """[predictions, 1 + width]. The first entry is 1 for a token of an answer, and all are 0 for the others."""
        prompts = [ids[1 : 1 + ids[0]] for ids in texts]
        answers = [ids[1 + ids[0] :] for ids in texts]
        seen = []

        def keep(head: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
            seen.append(inputs[0])
            return inputs[0][:, :1]

        shifted = [np.r_[self._start, answer[:-1]] for answer in answers]
        with self.inner.get_output_embeddings().register_forward_pre_hook(keep):
            self._run(self.module, prompts, shifted)
        # A soft prompt's places come first.
        states = torch.nn.functional.pad(seen[-1][:, -max(map(len, shifted)) :], (1, 0), value=1)
        rows = []
        for of_text, prompt, answer in zip(states, prompts, answers, strict=True):
            rows += [states.new_zeros(len(prompt), states.shape[-1]), of_text[: len(answer)]]
        return torch.cat(rows)

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        answered = states[:, 0] > 0
        logits = states.new_zeros((len(states), self.vocabulary), dtype=torch.float32)
        if answered.any():
            head = self.inner.get_output_embeddings()
            one_token = [np.array([self._start])]
            with head.register_forward_pre_hook(lambda head, inputs: states[answered][None, :, 1:]):
                logits[answered] = self._run(self.inner, one_token, one_token)[0].float().to(logits.device)
        return logits

    @property
    def _start(self) -> int:
        return self.inner.config.decoder_start_token_id

    def _run(self, module: torch.nn.Module, prompts: list[np.ndarray], shifted: list[np.ndarray]) -> torch.Tensor:
        tokens, mask = self._padded(prompts)
        # The decoder is causal, so no token of an answer sees the padding after it.
        decoder_tokens, _ = self._padded(shifted)
        remedy = "If they are too many for its positions or for the memory, lower --max-tokens."
        with blamed_on(f"{type(self.inner).__name__} fails on {tokens.shape[1]:,} tokens of a prompt", remedy):
            return module(
                input_ids=tokens,
                attention_mask=mask,
                decoder_input_ids=decoder_tokens,
                use_cache=False,
                return_dict=True,
            ).logits

    def _padded(self, rows: list[np.ndarray]) -> tuple[torch.Tensor, torch.Tensor]:
        lengths = np.array([len(row) for row in rows])
        real = np.arange(lengths.max()) < lengths[:, None]
        tokens = np.full(real.shape, self.inner.config.pad_token_id or 0)
        tokens[real] = np.concatenate(rows)
        return tuple(torch.as_tensor(each, dtype=torch.long, device=self.device) for each in (tokens, real))


def load_encoder_decoder(folder: Path, *, for_adapter: Path | None = None) -> TorchModel:
    """As `load_model`, for a sequence-to-sequence model."""
    config = read_config(folder)
    with located(folder), contained():
        check_folder(folder, for_adapter)
        mapping = transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
        require(
            type(config) in mapping and isinstance(getattr(config, "decoder_start_token_id", None), int),
            f"its model_type is '{config.model_type}', and it is no model from text to text with a "
            f"decoder_start_token_id. {SCORE_BY_HAND}",
        )
        vocabulary, context = text_sizes(config)
        module, hashes = load_module(folder, mapping[type(config)], config)
        model = EncoderDecoder(module, hashes, context, vocabulary, chunks_logits=True, longest_padded=2 * context)
        check_against_its_loss(model)
    return model


@torch.no_grad()
def check_against_its_loss(model: TorchModel) -> None:
    """Refuses a model unless a batch's scores are those that a trainer gets, which gives each answer as `labels`."""
    random = np.random.default_rng(0)
    # Special tokens lie at the ends of a vocabulary.
    texts = [
        np.r_[prompt, random.integers(model.vocabulary // 4, model.vocabulary // 2 + 1, prompt + answer)]
        for prompt, answer in ((7, 3), (4, 6))
    ]
    with contained():
        found = model.logits(model.states(texts)).log_softmax(dim=-1).split([len(ids) - 1 for ids in texts])
    for ids, log_probs in zip(texts, found, strict=True):
        prompt, answer = torch.as_tensor(ids[None, 1:], device=model.device).tensor_split([int(ids[0])], dim=1)
        with contained(), blamed_on(f"{type(model.inner).__name__} fails on a prompt and its answer", SCORE_BY_HAND):
            loss = model.module(input_ids=prompt, attention_mask=torch.ones_like(prompt), labels=answer).loss
        ours = -log_probs[prompt.shape[1] :].gather(1, answer.T.to(log_probs.device)).mean()
        require(
            abs(ours.item() - loss.item()) <= _ROUNDING,
            f"jaxpriv's scores of {type(model.inner).__name__} give a loss of {ours.item():.4g}, and its own is "
            f"{loss.item():.4g}, so they are not what it was tuned on. {SCORE_BY_HAND}",
        )
