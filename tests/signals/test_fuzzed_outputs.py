"""Whatever arrays `attack` is given, it answers with a report or with an `InputError`, and warns of nothing."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as drawn

import jaxpriv
from tests.cases import outputs
from tests.signals.test_folders import balanced, model_files, save, write_experiments
from tests.signals.test_imported_tokens import padded, token_arrays

pytestmark = pytest.mark.filterwarnings("error")

LOGITS = outputs(records=12, shadows=4, classes=3, population=0.2) | {
    "ids": np.arange(12),
    "groups": np.arange(12),
    "class_names": np.array(["a", "b", "c"]),
    "format_version": np.array(1),
}
TOKENS = token_arrays(4) | {"ids": np.arange(4), "groups": np.arange(4)}
TOKENS |= {"answer": TOKENS["tokens"] > 9}
TYPES = st.sampled_from(
    ["?", "i1", "u8", ">i8", "f2", "f4", "f8", "g", "c8", "U2", "S2", "M8[s]", "m8[s]", "V2", "i1,f4"]
)


def spoiled(values):
    """Another type, shape or value in place of an array, or None for its absence."""

    def anything(shapes):
        return TYPES.flatmap(
            lambda kind: (
                shapes.map(lambda shape: np.zeros(shape, kind)) if kind in ("g", "V2") else drawn.arrays(kind, shapes)
            )
        )

    def poked(place, value):
        changed = values.astype(np.result_type(values, np.array(value)))
        changed.flat[place] = value
        return changed

    shapes = drawn.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)
    reshaped = [values[None], values[..., None], values.T, values.ravel(), values.ravel()[:0], np.zeros_like(values)]
    return st.one_of(
        st.none(),
        anything(shapes),
        anything(st.just(values.shape)),
        st.sampled_from(reshaped),
        st.builds(poked, st.integers(0, values.size - 1), st.floats() | st.integers(-(2**63), 2**63 - 1)),
    )


@st.composite
def with_a_fault(draw, arrays):
    keys = draw(st.lists(st.sampled_from(sorted(arrays)), min_size=1, max_size=2))
    changed = arrays | {key: draw(spoiled(arrays[key])) for key in keys}
    return {key: values for key, values in changed.items() if values is not None}


def attack(given_outputs):
    with suppress(jaxpriv.InputError):
        report = jaxpriv.attack(given_outputs, progress=False)
        assert report.to_dict()["verdict"] != "pass"
        assert all(np.isfinite(own).all() for each in report._attack_scores.values() for own in each.scores.values())


@pytest.mark.parametrize("arrays", [LOGITS, TOKENS, padded(TOKENS)], ids=["logits", "tokens", "padded"])
@given(data=st.data())
def test_arrays(arrays, data):
    attack(data.draw(with_a_fault(arrays)))


@pytest.mark.slow
@given(data=st.data())
def test_files(tmp_path_factory, data):
    folder, files = tmp_path_factory.mktemp("fuzzed"), model_files(LOGITS)
    name = data.draw(st.sampled_from(["target", "shadow-1"]))
    attack(save(files | {name: data.draw(with_a_fault(files[name]))}, folder / "files"))

    np.savez(folder / "one.npz", **data.draw(st.sampled_from([LOGITS, padded(TOKENS)]).flatmap(with_a_fault)))
    attack(folder / "one.npz")

    root = write_experiments(folder / "experiments", *balanced(records=12))
    path = data.draw(st.sampled_from(sorted(path for path in root.rglob("*.npy") if "90" not in path.name)))
    values = data.draw(spoiled(np.load(path)))
    path.unlink() if values is None else np.save(path, values)
    attack(root)
