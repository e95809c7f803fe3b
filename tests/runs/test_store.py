import numpy as np
import pytest
from etils import epath

from jaxpriv.errors import InputError
from jaxpriv.runs.store import FolderStore, MemoryStore


@pytest.mark.parametrize("make", [FolderStore, lambda _: MemoryStore()])
def test_a_store_returns_what_it_was_given(make, tmp_path):
    store = make(epath.Path(tmp_path))
    assert not store.has("a/b")
    store.write("a/b", {"params/w": np.arange(3)})
    assert store.has("a/b")
    assert store.read("a/b")["params/w"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["a.npz", "a.done"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_a_damaged_piece_does_not_count(name, damage, tmp_path):
    store = FolderStore(epath.Path(tmp_path))
    store.write("a", {"x": np.arange(3)})
    damage(tmp_path / name)
    assert not store.has("a")


def test_a_piece_from_a_later_release_is_not_overwritten(tmp_path):
    store = FolderStore(epath.Path(tmp_path))
    store.write("a", {"x": np.arange(3)})
    (tmp_path / "a.done").write_text('{"format": 2, "sha256": ""}')
    with pytest.raises(InputError, match="Upgrade"):
        store.has("a")
