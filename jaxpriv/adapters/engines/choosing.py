"""Which engine runs an audit."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Literal, get_args

from jaxpriv.adapters.engines.engine import Engine
from jaxpriv.adapters.engines.native import JaxEngine
from jaxpriv.errors import InputError, require, suggest
from jaxpriv.language.hf.sizing import DevicesPerModel
from jaxpriv.language.hf.unsupported import UnsupportedError

EngineName = Literal["auto", "jax", "transformers"]

# The second command names the extra's packages, since it works however jaxpriv was installed.
INSTALL_TORCH = (
    "That engine needs the extra `torch`. Run `pip install '.[torch]'` in a clone of jaxpriv, or anywhere "
    "`pip install 'peft>=0.22' 'torch>=2.6' 'transformers>=5.27'`."
)


def check_engine_name(name: str) -> None:
    require(name in get_args(EngineName), f"--engine cannot be '{name}'. {suggest(str(name), get_args(EngineName))}")
    if name == "transformers":
        require_torch("--engine is transformers.")


def require_torch(reason: str) -> None:
    require(_has_torch(), f"{reason} {INSTALL_TORCH}")


def narrowed(name: EngineName, read_natively: Callable[[], object]) -> EngineName:
    """`name`, or transformers in place of auto if `read_natively` meets something that only that engine runs.

    Any other refusal stands, so a damaged file is never handed on.
    """
    if name == "transformers":
        return name
    try:
        read_natively()
    except UnsupportedError as error:
        if not _has_torch():
            raise InputError(f"{error} {INSTALL_TORCH}") from None
        if name == "jax":
            raise
        return "transformers"
    return name


def make_engine(name: EngineName, devices: DevicesPerModel, *, prompts_apart: bool = False) -> Engine[Any]:
    """An `auto` that nothing has narrowed is JAX. `prompts_apart` asks for that of sequence-to-sequence models."""
    if name != "transformers":
        return JaxEngine(devices)
    require(
        devices == "auto",
        "--devices-per-model is for JAX, and transformers spreads this model over the GPUs by itself. Leave it out.",
    )
    from jaxpriv.adapters.engines.encoder_decoder import EncoderDecoderEngine
    from jaxpriv.adapters.engines.pytorch import TorchEngine

    return EncoderDecoderEngine() if prompts_apart else TorchEngine()


def _has_torch() -> bool:
    return bool(find_spec("torch") and find_spec("peft"))
