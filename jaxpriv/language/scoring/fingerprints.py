"""What a language model contributes to the name of work that is done with it."""

import jax
import numpy as np
import optax

from jaxpriv.compute.fingerprint import fingerprint, fingerprint_operations
from jaxpriv.compute.model import PyTree
from jaxpriv.language import lora
from jaxpriv.language.architecture import Architecture
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.scoring.vocabulary import predict
from jaxpriv.language.transformer import Transformer

# One size stands for all: the operations are the same for any row and tile.
_ROW = jax.ShapeDtypeStruct((1, 8), np.int32)
_TILE = 512


def fingerprint_model(model: LanguageModel) -> str:
    """The files that it came from, and its traced pass from tokens to predictions."""
    traced = fingerprint_operations(_forward, model.architecture, model.variables, _ROW, _ROW, _ROW)
    # Attacks also differentiate, sample and tune. That is not in the trace, so the libraries' versions stand for it.
    return fingerprint(model.hashes, traced, jax.__version__, optax.__version__)


def _forward(
    architecture: Architecture, variables: lora.Variables, ids: jax.Array, positions: jax.Array, segments: jax.Array
) -> PyTree:
    hidden: PyTree = Transformer(architecture).apply(variables, ids, positions, segments)
    return predict([architecture.head(variables)], [hidden], ids.ravel(), _TILE)
