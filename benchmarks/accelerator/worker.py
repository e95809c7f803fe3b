"""The process that runs the jobs on JAX's default device.

`python -m benchmarks.accelerator.worker FOLDER JOB...` leaves a JOB.json in the folder for each job that ends.
"""

import json
import pkgutil
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

from benchmarks.accelerator.jobs import JOBS


def run_twice(name: str, folder: Path) -> dict[str, Any]:
    """The second run finds its programs compiled, but no stored result."""
    # Imported here, so that a Python without them still reports each job as not run.
    import jax
    import numpy as np

    job, answers, seconds = pkgutil.resolve_name(f"benchmarks.accelerator.{JOBS[name].function}"), [], []
    for _ in range(2):
        began = time.perf_counter()
        answer = jax.device_get(job(Path(tempfile.mkdtemp(dir=folder))))
        seconds.append(time.perf_counter() - began)
        answers.append({part: np.ravel(values).tolist() for part, values in answer.items()})
    return {
        "answers": answers,
        "seconds": seconds,
        "platform": jax.default_backend(),
        "device": f"{jax.device_count()} x {jax.devices()[0].device_kind}, JAX {jax.__version__}",
        "float32": jax.default_backend() == "cpu" or jax.config.jax_default_matmul_precision in ("highest", "float32"),
    }


def outcome_of(name: str, folder: Path) -> dict[str, Any]:
    try:
        return run_twice(name, folder)
    except ModuleNotFoundError as error:
        return {"not run": f"no module {error.name}"}
    except Exception as error:  # The other jobs can still run.
        traceback.print_exc()
        return {"failed": f"{type(error).__name__}, shown above"}


def main(folder: Path, names: list[str]) -> None:
    for name in names:
        print(f"{folder.name}: {name}", file=sys.stderr, flush=True)
        # Renamed once whole, since this process is killed at the time limit.
        (folder / "unfinished").write_text(json.dumps(outcome_of(name, folder)))
        (folder / "unfinished").rename(folder / f"{name}.json")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
