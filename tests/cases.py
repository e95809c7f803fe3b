"""Inputs that several test files share."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxpriv

ROOT = Path(__file__).parent.parent
# For a `command` that compiles as it does for users.
OPTIMISED = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "XLA_FLAGS": ""}


@contextmanager
def compilations():
    names = []

    def listen(event, _, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def reference(name):
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())["cases"]


def public_data(name):
    folder = os.environ.get("JAXPRIV_DATA")
    if not folder or not Path(folder, name).exists():
        pytest.skip(f"needs {name} under the folder that JAXPRIV_DATA names")
    return Path(folder, name).resolve()


def outputs(records=2400, shadows=8, leak=0.0, classes=4, population=0.0, seed=0):
    """Arrays for `attack`. A member's true-class logit is higher by `leak`, in the target and the shadows alike."""
    random = np.random.default_rng(seed)
    table = jaxpriv.plan(records, shadows + 2, population=population, seed=seed)
    member, labels = table["shadow_member"], random.integers(classes, size=records)
    logits = random.standard_normal((shadows + 2, records, classes))
    logits[:, np.arange(records), labels] += random.normal(2, 1, records) + leak * member
    arrays = {"labels": labels, "member": member[0], "target_logits": logits[0]}
    if shadows:
        arrays |= {"shadow_logits": logits[2:], "shadow_member": member[2:]}
    return arrays | ({"population": table["population"]} if population else {})


def blobs(records=240, shape=(12,), classes=3, seed=0):
    """Classes that overlap, so that fitting them takes memorising."""
    random = np.random.default_rng(seed)
    y = np.arange(records) % classes
    return (0.4 * random.standard_normal((classes, *shape))[y] + random.standard_normal((records, *shape))).astype(
        np.float32
    ), y


def small_config(**sections):
    return {
        "model": {"name": "mlp", "hidden": [32]},
        "train": {"epochs": 40, "batch_size": 32, "learning_rate": 0.02},
        "shadows": {"count": 8},
    } | sections


def finding(report, attack):
    return next(each for each in report.findings if each.attack == attack)


def scores(report):
    return next(iter(report._attack_scores.values())).scores


def command(*arguments, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, "-m", "jaxpriv", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"} | environment,
        timeout=300,
        check=False,
    )


def token_outputs(member, gains=0.0, tokens=8):
    """Arrays for `attack` on a language model, whose tuning raised each record's log-probabilities by its gain."""
    random = np.random.default_rng(0)
    base = -6 + 0.1 * random.standard_normal((len(member), tokens))
    target = base + 0.5 + 0.1 * random.standard_normal(base.shape) + np.reshape(gains, (-1, 1))
    return {"member": member, "base_logprobs": base, "target_logprobs": target, "mask": np.ones(base.shape, bool)}
