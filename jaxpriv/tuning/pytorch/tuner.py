"""Tuning a fresh PEFT adapter with AdamW, on the driver."""

import math
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from jaxpriv.errors import DivergedError
from jaxpriv.language.pytorch.containment import contained
from jaxpriv.language.pytorch.model import TorchModel, plan_batches
from jaxpriv.progress import Advance, track
from jaxpriv.runs.store import Store
from jaxpriv.seeds import Purpose, generator
from jaxpriv.stopping import held_back
from jaxpriv.training.driver import drive
from jaxpriv.tuning.examples import Example
from jaxpriv.tuning.settings import TuneSettings

_SECONDS_BETWEEN_CHECKPOINTS = 60
_RECENT_STEPS = 10
_PIECE = "state"


@dataclass(frozen=True)
class TorchTuning:
    """All that decides the result.

    Attributes:
        model: From `fresh_adapter`. It is tuned in place.
        examples: Each has a token that counts.
        section: Where the user sets its learning rate.
    """

    model: TorchModel
    examples: Sequence[Example]
    settings: TuneSettings
    seed: int
    section: str = "train"

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.examples) / self.settings.update_size)

    def examples_at(self, step: int) -> list[Example]:
        """In the order of a tuning in JAX."""
        epoch, position = divmod(step, self.steps_per_epoch)
        order = generator(self.seed, Purpose.FINE_TUNING, epoch).permutation(len(self.examples))
        size = self.settings.update_size
        return [self.examples[number] for number in order[position * size :][:size]]

    def run(
        self, store: Store | None, *, label: str | None, is_done: Callable[[int], bool] = lambda step: False
    ) -> None:
        """Tunes, and goes on from the last checkpoint if there is one.

        Args:
            store: Keeps the checkpoint of this tuning alone. None keeps none.
            label: Shows progress under this name.
            is_done: Is told the number of steps so far, and may end the tuning there.
        """
        drive(_Run(self, store, label, is_done), checkpoint_seconds=_SECONDS_BETWEEN_CHECKPOINTS)


class _Run:
    """A `TrainingRun`. Between steps the model is in evaluation mode, so that it can be scored."""

    def __init__(
        self, tuning: TorchTuning, store: Store | None, label: str | None, is_done: Callable[[int], bool]
    ) -> None:
        self.steps = math.ceil(round(tuning.settings.epochs * tuning.steps_per_epoch, 6))
        self._tuning = tuning
        self._store = store
        self._label = label
        self._is_done = is_done
        self._weights = [weight for weight in tuning.model.module.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(self._weights, weight_decay=tuning.settings.weight_decay)
        self._step = 0
        self._first_loss = math.nan
        self._recent_losses = deque[float](maxlen=_RECENT_STEPS)

    def resume(self) -> int:
        if self._store is None or not self._store.has(_PIECE):
            return 0
        stored = self._store.read(_PIECE)
        self._step, self._first_loss = int(stored["step"]), float(stored["first_loss"])
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for number, weight in enumerate(self._weights):
            weight.data.copy_(torch.tensor(stored[f"weight_{number}"]))
            if f"step_{number}" in stored:
                names = ("step", "exp_avg", "exp_avg_sq")
                moments[number] = {name: torch.tensor(stored[f"{name}_{number}"]) for name in names}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        return self._step

    @contextmanager
    def running(self) -> Iterator[Advance]:
        shown = self._label is not None
        with track(self._label or "", self.steps - self._step, shown=shown) as advance, held_back() as signalled:
            self._signalled = signalled
            yield advance

    def take_steps(self, most: int) -> int:
        if self._signalled():
            raise SystemExit(128 + signal.SIGTERM)
        tuning, settings = self._tuning, self._tuning.settings
        dropout_seed = int(generator(tuning.seed, Purpose.MODEL, self._step).integers(2**32))
        with contained(dropout_seed), torch.enable_grad(), _with_dropout(tuning.model):
            loss = _add_gradients(tuning.model, tuning.examples_at(self._step), settings)
        if settings.max_grad_norm:
            torch.nn.utils.clip_grad_norm_(self._weights, settings.max_grad_norm)
        self._optimizer.param_groups[0]["lr"] = settings.learning_rate_at(self._step, tuning.steps_per_epoch)
        self._optimizer.step()
        self._optimizer.zero_grad()
        if not self._step:
            self._first_loss = loss
        self._recent_losses.append(loss)
        self._step += 1
        return 1

    def check_loss(self) -> None:
        if not math.isfinite(self._recent_losses[-1]) or not all(each.isfinite().all() for each in self._weights):
            raise self._diverged(math.nan)

    def meets_goal(self) -> bool:
        return self._is_done(self._step)

    def save(self) -> None:
        if self._store is None:
            return
        arrays = {"step": np.array(self._step), "first_loss": np.array(self._first_loss)}
        for number, weight in enumerate(self._weights):
            tensors = {"weight": weight.detach()} | self._optimizer.state.get(weight, {})
            arrays |= {f"{name}_{number}": values.cpu().numpy() for name, values in tensors.items()}
        self._store.write(_PIECE, arrays)

    def finish(self) -> None:
        """Adam's steps are bounded, so a loss can explode and stay finite."""
        loss = float(np.mean(self._recent_losses))
        if loss > 1.5 * self._first_loss + 1:
            raise self._diverged(loss)
        self.save()

    def _diverged(self, loss: float) -> DivergedError:
        return DivergedError(
            f"the tuning diverged: its loss went from {self._first_loss:.3g} to {loss:.3g} by step {self._step}. That "
            f"says nothing about privacy. Lower {self._tuning.section}.learning_rate."
        )


def _add_gradients(model: TorchModel, examples: Sequence[Example], settings: TuneSettings) -> float:
    """Those of one update's loss, which it returns."""
    if settings.average == "tokens":
        tokens = sum(example.counted.sum() for example in examples)
        shares = [example.counted / tokens for example in examples]
    else:
        shares = [example.counted / example.counted.sum() / len(examples) for example in examples]
    total = 0.0
    # A backward pass keeps every layer's states, so its batches are smaller.
    for batch in plan_batches([model], [example.ids for example in examples], share=0.25):
        texts = [examples[number].ids for number in batch]
        loss = model.loss(model.states(texts), texts, np.concatenate([shares[number] for number in batch]))
        loss.backward()
        total += loss.item()
    return total


@contextmanager
def _with_dropout(model: TorchModel) -> Iterator[None]:
    layers = model.dropout_layers()
    for layer in layers:
        layer.train()
    try:
        yield
    finally:
        for layer in layers:
            layer.eval()
