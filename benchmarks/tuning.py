"""A LoRA step beside PEFT, a DP step beside PEFT and Opacus, and batched generation beside transformers."""

import argparse
import statistics
import warnings
from collections.abc import Callable, Mapping

import jax
import numpy as np
import opacus
import peft
import torch
import transformers

from benchmarks.timing import interleave, ratio
from jaxpriv.core.devices import core_count
from jaxpriv.core.trees import count_bytes
from jaxpriv.hf.checkpoint import LanguageModel, load_checkpoint
from jaxpriv.hf.hub import find_folder
from jaxpriv.measure.language.generation import generate
from jaxpriv.tuning.examples import Example
from jaxpriv.tuning.forms import lora_form
from jaxpriv.tuning.settings import LoraSettings, PrivacySettings, TuneSettings
from jaxpriv.tuning.tuner import Tuning

BATCH, LENGTH, STEPS, RATE = 16, 64, 3, 1e-4
PROMPTS, PROMPT_TOKENS, NEW_TOKENS = 64, 16, 32


def our_steps(base: LanguageModel, ids: np.ndarray, *, private: bool) -> Callable[[], object]:
    """With as many records as a batch holds, Poisson sampling takes them all, so that every side does equal work."""
    form = lora_form(base, LoraSettings(), np.random.default_rng(0))
    examples = [Example(row, np.ones(LENGTH, bool)) for row in ids]
    privacy = PrivacySettings(noise_multiplier=1.0) if private else None
    tuning = Tuning(base, form, examples, TuneSettings(STEPS, BATCH, learning_rate=RATE), 0, privacy)
    return lambda: tuning.run(None)


def peft_steps(folder: str, ids: np.ndarray, *, private: bool) -> Callable[[], None]:
    """The base's own dropout is off, as it is in jaxpriv."""
    base = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    config = peft.LoraConfig(r=16, lora_alpha=32, lora_dropout=0.05, target_modules="all-linear")
    model, tokens = peft.get_peft_model(base, config).train(), torch.tensor(ids).long()
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Dropout) and "lora" not in name:
            module.p = 0.0
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, weight_decay=0, fused=True)
    if private:
        model = opacus.GradSampleModule(model)
        optimizer = opacus.optimizers.DPOptimizer(
            optimizer, noise_multiplier=1.0, max_grad_norm=1.0, expected_batch_size=BATCH
        )

    def run() -> None:
        for _ in range(STEPS):
            optimizer.zero_grad()
            logits = model(input_ids=tokens[:, :-1], use_cache=False).logits
            torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
            if not private:
                torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()

    return run


def generation(folder: str, base: LanguageModel, prompts: np.ndarray) -> dict[str, Callable[[], np.ndarray]]:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    model.generation_config.eos_token_id, inputs = None, torch.tensor(prompts).long()

    def theirs() -> np.ndarray:
        options = {"do_sample": False, "max_new_tokens": NEW_TOKENS, "pad_token_id": 0}
        return model.generate(inputs, attention_mask=torch.ones_like(inputs), **options)[:, PROMPT_TOKENS:].numpy()

    return {"transformers": theirs, "jaxpriv": lambda: np.array(generate(base, list(prompts), NEW_TOKENS))}


def show(title: str, tokens: int, seconds: Mapping[str, list[float]], theirs: str, ours: str) -> None:
    speeds = (f"{name} {tokens / statistics.median(seconds[name]):.0f}" for name in (theirs, ours))
    print(f"{title}, in tokens a second: {', '.join(speeds)}; {ratio(seconds[theirs], seconds[ours])}")


def copies_of_the_base(base: LanguageModel, train: Callable[[], object]) -> float:
    """The bytes of all distinct buffers that JAX holds during a step, over those of the base."""
    from jaxpriv.tuning import tuner

    step, held = tuner.take_step, []

    def counted(*arguments: object) -> object:
        shards = (shard.data for array in jax.live_arrays() for shard in array.addressable_shards)
        held.append(sum({each.unsafe_buffer_pointer(): each.nbytes for each in shards}.values()))
        return step(*arguments)

    tuner.take_step = counted
    train()
    tuner.take_step = step
    return max(held) / count_bytes(base.variables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", default="distilbert/distilgpt2")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(core_count())
    folder, random = find_folder(arguments.base), np.random.default_rng(0)
    base = load_checkpoint(folder)
    ids = random.integers(base.architecture.vocabulary, size=(BATCH, LENGTH + 1)).astype(np.int32)
    sides = {
        "PEFT": peft_steps(folder, ids, private=False),
        "jaxpriv": our_steps(base, ids, private=False),
        "PEFT and Opacus": peft_steps(folder, ids, private=True),
        "jaxpriv with DP": our_steps(base, ids, private=True),
    }
    print(f"Arrays held while tuning: {copies_of_the_base(base, sides['jaxpriv']):.2f} times the base's size")
    interleave({name: side for name, side in sides.items() if name != "jaxpriv"}, 1)
    seconds, tokens = interleave(sides, arguments.rounds), STEPS * BATCH * LENGTH
    show("LoRA", tokens, seconds, "PEFT", "jaxpriv")
    show("DP LoRA", tokens, seconds, "PEFT and Opacus", "jaxpriv with DP")
    print(f"A DP step takes {ratio(seconds['jaxpriv with DP'], seconds['jaxpriv'])} the time of a plain one")

    sides = generation(folder, base, random.integers(base.architecture.vocabulary, size=(PROMPTS, PROMPT_TOKENS)))
    np.testing.assert_array_equal(sides["jaxpriv"](), sides["transformers"]())
    show("Greedy generation", PROMPTS * NEW_TOKENS, interleave(sides, arguments.rounds), "transformers", "jaxpriv")


if __name__ == "__main__":
    main()
