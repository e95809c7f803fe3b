"""An adapter of any kind onto its base, by PEFT. It fails closed, since one that is half applied looks private."""

import copy
import dataclasses
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from jaxpriv.errors import blamed_on, listing, located, require
from jaxpriv.language.hf.adapter_config import STARTS_THAT_LEAVE_THE_BASE, check_for_any_engine
from jaxpriv.language.hf.adapter_file import WRONG_BASE
from jaxpriv.language.hf.hub import file_hashes
from jaxpriv.language.hf.tensors import DIVERGED, open_adapter
from jaxpriv.language.hf.unsupported import SCORE_BY_HAND
from jaxpriv.language.pytorch.containment import contained
from jaxpriv.language.pytorch.model import TorchModel, twin_of
from jaxpriv.language.pytorch.probing import probed

with contained():  # It imports bitsandbytes, which would fetch a kernel.
    import peft

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"

# What PEFT puts between a module's path and a parameter of the base.
_WRAPPERS = re.compile(r"\.(token_adapter|base_layer|original_module)")
# By kind of adapter or by key, why it is refused.
_REFUSED = {
    "XLORA": "mixes adapters from other folders",
    "POLY": "needs a task's number with each text",
    "MULTITASK_PROMPT_TUNING": "needs a task's number with each text",
    "arrow_config": "mixes adapters from other folders",
    "megatron_config": "imports a module that the file names",
    "shadow_model": "loads a further model that the file names",
}


def read_peft_config(folder: Path, task: str) -> Any:
    """PEFT's config of an adapter for that `task`. An option that PEFT would ignore is refused."""
    values = check_for_any_engine(folder, task)
    kind = values["peft_type"]
    with located(folder / CONFIG_FILE), contained():
        for name, reason in _REFUSED.items():
            require(name != kind and values.get(name) in (None, "mirror"), f"{name} {reason}. {SCORE_BY_HAND}")
        too_new = f"which PEFT {peft.__version__} does not know. Install the PEFT that saved it."
        require(kind in peft.PEFT_TYPE_TO_CONFIG_MAPPING, f"its peft_type is {kind}, {too_new}")
        config_class = peft.PEFT_TYPE_TO_CONFIG_MAPPING[kind]
        known = {field.name for field in dataclasses.fields(config_class)}
        unknown = [key for key, value in values.items() if key not in known and value]
        require(
            not unknown,
            f"it sets {listing(unknown)}, {too_new} If another tool only noted that there, remove it in a copy.",
        )
        with blamed_on("PEFT cannot read it", "Restore the file that PEFT saved."):
            config = config_class.from_pretrained(str(folder))
        require(
            config.task_type or not config.is_prompt_learning,
            f"it gives no task_type, so PEFT would leave its prompt out. Set that to {task}.",
        )
    return config


def is_for_text_alone(folder: Path) -> bool:
    """Whether its tensors have the paths of a model that has text alone, and not those of a multimodal one."""
    check_for_any_engine(folder)  # It explains a folder that is not PEFT's.
    with located(folder):
        paths = [key for key in _stored_keys(folder) if ".layers." in key]
    return bool(paths) and all(key.startswith("base_model.model.model.layers.") for key in paths)


def apply_adapter(base: TorchModel, folder: Path) -> TorchModel:
    """The base with the adapter that PEFT saved in `folder`. The two share what the adapter leaves as it is.

    Raises:
        InputError: If a tensor is missing, left over or of another shape.
    """
    config = read_peft_config(folder, base.task)
    with located(folder), contained():
        with _copy_for_peft(base.module, config, _stored_keys(folder)) as copied:
            module = load_peft_module(copied, folder, config)
        return probed(_as_adapted(base, module, file_hashes([folder / CONFIG_FILE, folder / WEIGHTS_FILE])))


def fresh_adapter(base: TorchModel, config: Any, seed: int) -> TorchModel:
    """The base with an untuned adapter of PEFT's `config`. Only weights of its own require gradients."""
    config = copy.deepcopy(config)
    config.inference_mode = False
    config.task_type = config.task_type and base.task
    with contained(seed):
        remedy = "The attack spv and the shadows need one."
        with _copy_for_peft(base.module, config, []) as copied, blamed_on("PEFT cannot make a fresh adapter", remedy):
            module = peft.get_peft_model(copied, config).eval()
        for weight in module.parameters():
            if weight.requires_grad:  # Some may be the base's, such as its biases.
                weight.data = weight.data.clone()
        return probed(_as_adapted(base, module, {}))


def plain_lora(rank: int, alpha: float, *, dropout: float) -> Any:
    """PEFT's config for a LoRA on every linear layer but the head."""
    return peft.LoraConfig(
        task_type="CAUSAL_LM", r=rank, lora_alpha=alpha, lora_dropout=dropout, target_modules="all-linear"
    )


def adapter_weights(module: torch.nn.Module) -> list[torch.nn.Parameter]:
    """Those that a PEFT model saves."""
    if module.active_peft_config.is_prompt_learning:
        return list(module.prompt_encoder.parameters())
    tensors = peft.get_peft_model_state_dict(module, adapter_name=module.active_adapter, save_embedding_layers=False)
    saved = {each.data_ptr() for each in tensors.values()}
    return [weight for weight in module.parameters() if weight.data_ptr() in saved and weight.is_floating_point()]


def load_peft_module(base: torch.nn.Module, folder: Path, config: Any) -> torch.nn.Module:
    """Changes `base` into a PEFT model that holds every tensor of the folder's file. Call it under `contained`."""
    open_adapter(folder)  # It names what is wrong with a file that is missing or empty.
    stored = load_file(folder / WEIGHTS_FILE)
    for key, values in stored.items():
        require(values.isfinite().all(), f"the tensor {key} holds NaN or infinity. {DIVERGED}")
    with (
        blamed_on("the adapter does not fit the base, or its own config", WRONG_BASE),
        _without_repeats(folder, stored) as source,
    ):
        try:
            module = peft.PeftModel.from_pretrained(
                base, str(source), config=config, strict_adapter_check="error", torch_device="cpu"
            )
        except RuntimeError as error:  # The tensor's name is on the second line.
            raise RuntimeError(" ".join(" ".join(str(error).splitlines()[:2]).split())) from error
        held = peft.get_peft_model_state_dict(module, save_embedding_layers=False)
    # PEFT lets any key without a dot pass, and of two tensors for one tied weight it keeps the last.
    lost = [key for key in stored if "." not in key and key not in held]
    lost += [key for key in stored if key in held and not _same(stored[key], held[key])]
    require(not lost, f"PEFT would ignore these tensors of the adapter: {listing(lost)}. {WRONG_BASE}")
    return module.eval().requires_grad_(False)


@contextmanager
def _without_repeats(folder: Path, stored: dict[str, torch.Tensor]) -> Iterator[Path]:
    """A folder with these tensors. PEFT saves a trained copy of resized embeddings twice, and loads only one."""

    def is_repeat(key: str) -> bool:
        first = key.replace(".modules_to_save.", ".")
        return first != key and first in stored and torch.equal(stored[key], stored[first])

    kept = {key: values for key, values in stored.items() if not is_repeat(key)}
    if len(kept) == len(stored):
        yield folder
        return
    with TemporaryDirectory() as scratch:
        save_file(kept, Path(scratch, WEIGHTS_FILE))
        yield Path(scratch)


def _stored_keys(folder: Path) -> list[str]:
    """Refuses a missing file, in whose place PEFT would open a pickle."""
    return open_adapter(folder).names()


def _as_adapted(base: TorchModel, module: torch.nn.Module, hashes: dict[str, str]) -> TorchModel:
    config = module.active_peft_config
    prompt_tokens = config.num_virtual_tokens if config.is_prompt_learning else 0
    require(prompt_tokens < base.context, f"its prompt of {prompt_tokens:,} tokens fills the context. {WRONG_BASE}")
    return dataclasses.replace(base, module=module, hashes=hashes, context=base.context - prompt_tokens, adapter=config)


@contextmanager
def _copy_for_peft(base: torch.nn.Module, config: Any, keys: Sequence[str]) -> Iterator[torch.nn.Module]:
    """A copy that PEFT may change. It shares the weights that an adapter with this config and these keys leaves."""
    copied = twin_of(base) if _leaves_the_weights(config) else copy.deepcopy(base)
    # By their ends alone, since PEFT renames the keys of older adapters.
    replaced = {tuple(_WRAPPERS.sub("", key).split(".")[-2:]) for key in keys}
    for path, weight in copied.named_parameters(remove_duplicate=False):
        if tuple(path.split(".")[-2:]) in replaced:
            weight.data = weight.data.clone()
    before = _checksums(base)
    yield copied
    require(
        _checksums(base) == before,
        "PEFT overwrote the base's weights as it applied the adapter, so the base cannot be its reference. Merge the "
        "adapter in PEFT, and give the result as --model.",
    )


def _leaves_the_weights(config: Any) -> bool:
    """Whether adding an adapter of this kind is known not to change the base, as PiSSA does."""
    if config.peft_type == "LORA":
        return config.init_lora_weights in STARTS_THAT_LEAVE_THE_BASE and config.kasa_config is None
    return config.is_prompt_learning or config.peft_type == "IA3"


def _checksums(module: torch.nn.Module) -> list[str]:
    """As text, in which a NaN equals itself."""
    weights = (weight for weight in module.parameters() if type(weight) is torch.nn.Parameter and not weight.is_meta)
    return [repr(weight.sum(dtype=torch.float64).item()) for weight in weights if weight.element_size() > 1]


def _same(stored: torch.Tensor, held: torch.Tensor) -> bool:
    return stored.shape == held.shape and torch.allclose(stored.to(held), held, rtol=1e-6, atol=0)
