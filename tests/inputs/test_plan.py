import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxpriv
from jaxpriv.inputs.labelled.examples import make_examples
from jaxpriv.inputs.labelled.plan import plant_canaries
from tests.cases import blobs


@given(st.integers(20, 300), st.integers(1, 8), st.integers(0, 99), st.sampled_from([0, 0.1]))
def test_a_plan_is_balanced_and_grows_without_changing(records, pairs, seed, share):
    plan = jaxpriv.plan(records, 2 * pairs, population=share, seed=seed)
    member, population = plan["shadow_member"], plan["population"]
    assert population.sum() == round(share * records)
    assert (member.sum(axis=0) == pairs * ~population).all()
    assert np.ptp(member.sum(axis=1)) <= 1
    assert (jaxpriv.plan(records, 2 * pairs + 4, population=share, seed=seed)["shadow_member"][:-4] == member).all()


@given(st.integers(0, 99))
def test_a_person_stays_on_one_side(seed):
    groups = np.random.default_rng(seed).integers(30, size=200)
    plan = jaxpriv.plan(200, 6, groups=groups, population=0.1, seed=seed)
    for row in (*plan["shadow_member"], plan["population"]):
        assert not set(groups[row]) & set(groups[~row])


def test_an_odd_count_is_refused():
    with pytest.raises(jaxpriv.InputError, match="such as 8"):
        jaxpriv.plan(100, 7)


def test_a_plan_never_replaces_other_arrays(tmp_path):
    np.savez(tmp_path / "outputs.npz", labels=[1])
    with pytest.raises(jaxpriv.InputError, match="not a plan"):
        jaxpriv.plan(100, 8, tmp_path / "outputs.npz")


def test_canaries_alone_get_a_wrong_label():
    examples, pool = make_examples(dict(zip("xy", blobs(), strict=True))), np.arange(240) < 200
    altered, canary = plant_canaries(examples, pool, 40, seed=0)
    assert canary.sum() == canary[pool].sum() == 40
    assert ((altered.y != examples.y) == canary).all()
