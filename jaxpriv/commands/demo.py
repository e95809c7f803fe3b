"""`jaxpriv demo`."""

from jaxpriv.commands.defend import defend
from jaxpriv.report.report import Report
from jaxpriv.storage import PathLike

_CONFIG = {
    "data": {"source": "digits"},
    "model": {"name": "mlp", "hidden": [256, 128]},
    "train": {"epochs": 100, "batch_size": 64, "learning_rate": 3e-3},
    "shadows": {"count": 16},
    "canaries": {"count": 300},
    "report": {"fprs": ["10%", "1%"]},
    "compare": {
        "plain": {},
        "dp_sgd": {
            "defense": {"name": "dp_sgd", "epsilon": 4},
            "train": {"epochs": 30, "batch_size": 256, "learning_rate": 6e-3},
        },
    },
}


def demo(out: PathLike | None = None, *, progress: bool = True) -> Report:
    """Audits a small network on scikit-learn's handwritten digits, with and without a defence. Downloads nothing."""
    return defend(_CONFIG, out, progress=progress)
