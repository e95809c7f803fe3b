"""What is measured on a classifier, always in evaluation mode."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.core.convolutions import has_convolution
from jaxpriv.core.devices import on_cpu
from jaxpriv.core.gradients import per_example_grad_norms
from jaxpriv.core.model import Model, PyTree, Weights
from jaxpriv.core.trees import count_entries
from jaxpriv.measure.measurement import Measurement
from jaxpriv.training.augment import View


def logits(model: Model, views: Sequence[View], x: np.ndarray) -> Measurement:
    """[N, queries, K]. `x` is the data, whose shape sets the batch size."""

    def measure(weights: Weights, x: jax.Array, y: jax.Array) -> jax.Array:
        queries = jnp.stack([jax.vmap(view)(x) for view in views], axis=1)
        return model.logits(weights, queries.reshape(-1, *x.shape[1:])).reshape(len(x), len(views), -1)

    inputs_at_once = 2**17 if on_cpu() else 2**20
    return Measurement("logits", measure, int(np.clip(inputs_at_once // (x[0].size * len(views)), 2, 256)), len(views))


def gradient_norms(model: Model, shapes: Weights, x: np.ndarray) -> Measurement:
    """[N], the length of the gradient of each record's cross-entropy."""

    def measure(weights: Weights, x: jax.Array, y: jax.Array) -> jax.Array:
        def loss(params: PyTree, example: PyTree) -> jax.Array:
            own = model.logits(Weights(params, weights.state), example[0][None])[0]
            is_label = jnp.arange(len(own)) == example[1]
            # Softmax would round p to 1 for a confident record, and lose most of its gradient.
            return jax.nn.softplus(jax.nn.logsumexp(own, where=~is_label) - jnp.where(is_label, own, 0).sum())

        return per_example_grad_norms(loss, weights.params, (x, y))

    batch_size = int(np.clip((2**24 if on_cpu() else 2**27) // count_entries(shapes.params), 1, 128))
    if on_cpu() and has_convolution(jax.make_jaxpr(model.logits)(shapes, x[:1]).jaxpr):
        batch_size = 1  # Under vmap a weight gradient is a grouped convolution, which is slower there.
    return Measurement("gradnorm", measure, batch_size, 4)
