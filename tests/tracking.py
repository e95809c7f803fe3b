"""The tuning and the prompts on which jaxpriv must track PyTorch, live in `parity/` and from stored fixtures."""

from unittest import mock

import numpy as np

from jaxpriv.language.hf.release import Release, write_release
from jaxpriv.tuning import tuner
from jaxpriv.tuning.examples import Example
from jaxpriv.tuning.settings import LoraSettings, TuneSettings
from jaxpriv.tuning.trainable import trainable_lora
from tests.language import TEXTS, VOCABULARY

TRAIN = TuneSettings(epochs=4, batch_size=2, accumulation=2, learning_rate=1e-3, weight_decay=0.1)
LORA = {"rank": 4, "alpha": 12.0, "dropout": 0.0}
PROMPTS = [np.array(ids[:size]) for ids, size in zip(TEXTS, (1, 9, 14), strict=True)]
NEW_TOKENS = 12


def as_examples(texts):
    """The first third of each is its prompt."""
    return [Example(ids.astype(np.int32), np.arange(len(ids) - 1) >= len(ids) // 3) for ids in texts]


def random_examples():
    """Eighteen, so that each epoch ends in a short batch."""
    random = np.random.default_rng(0)
    return as_examples(random.integers(3, VOCABULARY, size) for size in random.integers(5, 20, 18))


def lora_tuning(base, examples):
    return tuner.Tuning(base, trainable_lora(base, LoraSettings(**LORA), np.random.default_rng(0)), examples, TRAIN, 0)


def our_run(tuning):
    """The tuned model, and each step's loss."""
    losses, step = [], tuner.take_step

    def recorded(*arguments):
        state = step(*arguments)
        losses.append(float(state.loss))
        return state

    with mock.patch.object(tuner, "take_step", recorded):
        return tuning.run(None).model, losses


def saved(folder, files):
    write_release(folder, files, Release(64, 1, "alpaca"))
    return folder
