import pytest


@pytest.fixture(autouse=True)
def _no_hub(monkeypatch):
    """Nothing under `tests/` may reach the real hub, in this process or in a command that it starts."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
