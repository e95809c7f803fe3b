"""`jaxpriv demo`."""

from jaxpriv.report.report import Report
from jaxpriv.storage import PathLike
from jaxpriv.workflows.audit import audit

_CONFIG = {
    "data": {"source": "digits"},
    "model": {"name": "mlp", "hidden": [256, 128]},
    "train": {"epochs": 100, "batch_size": 64, "learning_rate": 3e-3},
    "shadows": {"count": 32},
    "canaries": {"count": 100},
    "report": {"fprs": ["10%", "1%"]},
}


def demo(out: PathLike | None = None, *, progress: bool = True) -> Report:
    """A whole audit of a small network on scikit-learn's handwritten digits. Downloads nothing."""
    return audit(_CONFIG, out, progress=progress)
