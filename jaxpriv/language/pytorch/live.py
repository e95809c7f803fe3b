"""A PEFT model in memory into the files that it would be published as."""

import copy
from pathlib import Path

import torch
from safetensors.torch import save_file

from jaxpriv.errors import listing, require
from jaxpriv.language.pytorch.adapter import WEIGHTS_FILE, adapter_weights, peft
from jaxpriv.language.pytorch.checkpoint import read_config
from jaxpriv.language.pytorch.containment import contained


def write_live_adapter(model: torch.nn.Module, folder: Path) -> None:
    """Writes the active adapter into `folder`. Unlike `save_pretrained`, it leaves the model's config as it is."""
    require(
        isinstance(model, peft.PeftModel),
        f"the adapter is a {type(model).__name__}, and no PeftModel. Give the folder that save_pretrained writes.",
    )
    names = model.active_adapters
    require(
        len(names) == 1,
        f"the model has {len(names)} active adapters. Choose one with set_adapter, or merge them and give the result "
        "as --model.",
    )
    saved = {id(weight) for weight in adapter_weights(model)}
    unsaved = (path for path, weight in model.named_parameters() if weight.requires_grad and id(weight) not in saved)
    # PEFT puts an adapter's name in the paths of its weights, and saves some of them in another form.
    others = [path for path in unsaved if not set(path.split(".")) & set(model.peft_config)]
    require(
        not others,
        f"the model also trains weights that its adapter does not hold: {listing(others)}. Merge the adapter in PEFT, "
        "save the whole model, and give it as --model.",
    )
    with contained(), torch.no_grad():
        tensors = peft.get_peft_model_state_dict(model, adapter_name=names[0], save_embedding_layers=False)
        # Copies, since safetensors refuses tensors that share their memory.
        save_file({key: each.cpu().contiguous().clone() for key, each in tensors.items()}, folder / WEIGHTS_FILE)
    config = copy.deepcopy(model.peft_config[names[0]])
    config.inference_mode = True
    config.save_pretrained(str(folder))


def check_live_vocabulary(model: torch.nn.Module, base: Path) -> None:
    """A model in memory brings no tokenizer, so the base's must serve."""
    of_model, of_base = (each.get_text_config(decoder=True).vocab_size for each in (model.config, read_config(base)))
    require(
        of_model == of_base,
        f"the model's vocabulary has {of_model:,} entries and the base's has {of_base:,}. Save the adapter and its "
        "tokenizer into one folder with save_pretrained, and give that folder.",
    )
