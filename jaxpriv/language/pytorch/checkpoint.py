"""A whole model's folder into transformers. Every tensor is used, and nothing but its config and weights is read."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from transformers.quantizers import AutoHfQuantizer

from jaxpriv.errors import InputError, blamed_on, listing, located, require
from jaxpriv.language.hf.hub import file_hashes
from jaxpriv.language.hf.tensors import open_checkpoint
from jaxpriv.language.hf.unsupported import SAVE_AGAIN, SCORE_BY_HAND, check_folder, read_model_config
from jaxpriv.language.pytorch.containment import contained
from jaxpriv.language.pytorch.model import TorchModel
from jaxpriv.language.pytorch.probing import probed

_CONTEXT_KEYS = ("max_position_embeddings", "max_seq_len", "max_target_positions")
# For a model with no positions, such as Mamba.
_ENDLESS_CONTEXT = 2**20
# These would run kernels from the hub, so their weights are turned back into floats.
_DEQUANTISED = ("mxfp4", "fp8", "metal")


def read_config(folder: Path) -> Any:
    """transformers' config of the model in `folder`."""
    values = read_model_config(folder)
    kind = values["model_type"]
    with located(folder / "config.json"), contained():
        require(
            kind in transformers.CONFIG_MAPPING,
            f"its model_type is '{kind}', which transformers {transformers.__version__} does not know. Code that comes "
            f"with a model is never run. Upgrade transformers if a later one knows it. {SCORE_BY_HAND}",
        )
        with blamed_on("it is malformed", "Save the model again."), TemporaryDirectory() as alone:
            Path(alone, "config.json").write_text(json.dumps(_in_float32(values)))
            return transformers.AutoConfig.from_pretrained(alone, local_files_only=True, trust_remote_code=False)


def read_sizes(folder: Path) -> tuple[int, int]:
    """A causal model's vocabulary and context."""
    config = read_config(folder)
    with located(folder / "config.json"):
        causal_class(config, text_alone=False)
        return text_sizes(config)


def text_sizes(config: Any) -> tuple[int, int]:
    """Any model's vocabulary and context."""
    text = config.get_text_config(decoder=True)
    vocabulary = getattr(text, "vocab_size", None)
    require(isinstance(vocabulary, int) and vocabulary > 1, f"it gives no vocab_size for text. {SCORE_BY_HAND}")
    contexts = (getattr(text, key, None) for key in _CONTEXT_KEYS)
    return text.vocab_size, next((each for each in contexts if isinstance(each, int) and each > 0), _ENDLESS_CONTEXT)


def causal_class(config: Any, *, text_alone: bool) -> Any:
    """Some multimodal models also load as their text model alone, whose modules then have other paths."""
    mappings = [transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING, transformers.MODEL_FOR_CAUSAL_LM_MAPPING]
    if text_alone or config.get_text_config(decoder=True) is config:
        mappings.reverse()
    found = next((mapping[type(config)] for mapping in mappings if type(config) in mapping), None)
    require(
        found and not config.is_encoder_decoder,
        f"its model_type is '{config.model_type}', and it is no causal language model. {SCORE_BY_HAND}",
    )
    return found


def load_model(folder: Path, *, for_adapter: Path | None = None, text_alone: bool = False) -> TorchModel:
    """The causal model that `save_pretrained` wrote into `folder`, in float32, on the GPUs if there are any.

    Args:
        folder: Holds `config.json` and safetensors files.
        for_adapter: The folder of the adapter that the caller will apply. No other may lie beside the weights.
        text_alone: Leaves out the other parts of a multimodal model, if transformers has a class for that.
    """
    config = read_config(folder)
    vocabulary, context = read_sizes(folder)
    with located(folder), contained():
        check_folder(folder, for_adapter)
        module, hashes = load_module(folder, causal_class(config, text_alone=text_alone), config)
        return probed(TorchModel(module, hashes, context, vocabulary))


def resize(model: TorchModel, vocabulary: int) -> None:
    """Cuts its embeddings and head to so many rows, or fills them up with their mean row, without any noise."""
    with contained():
        model.module.resize_token_embeddings(vocabulary, mean_resizing=False)
    model.module.requires_grad_(False)
    for table in (model.module.get_input_embeddings(), model.module.get_output_embeddings()):
        for values in table.parameters():
            values[model.vocabulary :] = values[: model.vocabulary].mean(dim=0)


def load_module(folder: Path, model_class: Any, config: Any) -> tuple[torch.nn.Module, dict[str, str]]:
    """The folder's weights in a class of transformers, and the hashes of its files. Call it under `contained`."""
    module, hashes, loading = load_leniently(folder, model_class, config)
    faults = []
    if loading["missing_keys"]:
        faults.append(f"these tensors are missing: {listing(sorted(loading['missing_keys']))}")
    if loading["mismatched_keys"]:
        faults.append(f"these have another shape: {listing(sorted(key for key, *_ in loading['mismatched_keys']))}")
    if loading["unexpected_keys"] and not _is_text_part(model_class, config):
        faults.append(f"these have no place in the model: {listing(sorted(loading['unexpected_keys']))}")
    require(not faults, f"its weights do not match its config.json: {'; '.join(faults)}. Save the model again.")
    return module, hashes


def load_leniently(
    folder: Path, model_class: Any, config: Any
) -> tuple[torch.nn.Module, dict[str, str], dict[str, Any]]:
    """As `load_module`, but the tensors that are missing, left over or of another shape are only listed."""
    paths = open_checkpoint(folder).paths
    require(
        all(path.suffix == ".safetensors" for path in paths),
        f"its index names files that do not end in .safetensors, which transformers would unpickle. {SAVE_AGAIN}",
    )
    quantisation = getattr(config, "quantization_config", None)
    if quantisation:
        # transformers would load the stored numbers as if they were not quantised.
        with blamed_on("its quantization_config is malformed", "Save the model again."):
            require(
                AutoHfQuantizer.supports_quant_method(quantisation),
                f"transformers does not know the quant_method {quantisation.get('quant_method')}. Give unquantised "
                "weights.",
            )
    if _is_text_part(model_class, config):
        config = config.get_text_config()
        if quantisation:
            config.quantization_config = quantisation
    with _alone(folder, paths) as alone:
        module, loading = _from_pretrained(model_class, alone, config)
    return module.requires_grad_(False), file_hashes([folder / "config.json", *paths]), loading


def _is_text_part(model_class: Any, config: Any) -> bool:
    return model_class.config_class is config.sub_configs.get("text_config")


def _from_pretrained(model_class: Any, folder: Path, config: Any) -> tuple[torch.nn.Module, dict[str, Any]]:
    with blamed_on(f"transformers cannot load it as {model_class.__name__}", "Check that it loads there."):
        try:
            return model_class.from_pretrained(
                folder,
                config=config,
                dtype=torch.float32,
                device_map="auto" if torch.cuda.is_available() else None,
                # The fused kinds leave out what some models add, such as Gemma 2's cap on attention.
                attn_implementation="eager",
                experts_implementation="eager",
                use_kernels=False,
                use_safetensors=True,
                trust_remote_code=False,
                local_files_only=True,
                ignore_mismatched_sizes=True,  # So that they are listed, and refused by name.
                output_loading_info=True,
            )
        except ImportError as error:  # Its message names the package, and how to install it.
            raise InputError(f"transformers cannot load it: {' '.join(str(error).split())}") from error


@contextmanager
def _alone(folder: Path, weights: Sequence[Path]) -> Iterator[Path]:
    """A folder of links to the weights. transformers would also apply an adapter that lay beside them."""
    with TemporaryDirectory() as name:
        for path in {*weights, folder / "config.json", folder / "model.safetensors.index.json"}:
            if path.exists():
                Path(name, path.name).symlink_to(path.resolve())
        yield Path(name)


def _in_float32(values: dict[str, Any]) -> dict[str, Any]:
    """The config, with any quantised layers set to compute in float32."""
    quantisation = values.get("quantization_config")
    if not quantisation:
        return values
    if quantisation.get("quant_method") in _DEQUANTISED:
        quantisation = quantisation | {"dequantize": True}
    if quantisation.get("load_in_4bit"):
        quantisation = quantisation | {"bnb_4bit_compute_dtype": "float32"}
    return values | {"quantization_config": quantisation}
