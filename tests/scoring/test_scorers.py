import pytest

from jaxpriv.language.scoring.jax_scorer import JaxScorer
from jaxpriv.runs.store import MemoryStore
from tests.language import load
from tests.scoring.contract import ScorerContract


class TestJax(ScorerContract):
    @pytest.fixture
    def make(self):
        return lambda base, adapter: JaxScorer(*load(base, adapter))


class TestJaxWithABaseCache(ScorerContract):
    @pytest.fixture
    def make(self):
        return lambda base, adapter: JaxScorer(*load(base, adapter)).with_base_cache(MemoryStore())
