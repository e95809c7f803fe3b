"""Runs each job on the CPU and on JAX's default device, compares their answers, and prints their times.

It exits with 0 if every job agrees, with 1 if one failed, and otherwise with 2, since one was not run.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
import tomllib
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.accelerator.answers import difference
from benchmarks.accelerator.jobs import JOBS, Job

# What `worker.outcome_of` gives.
Outcome = dict[str, Any]

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
AGREES, FAILED, NOT_RUN = "agrees", "failed", "not run"
OUT_OF_TIME = "out of time"


def run_jobs(names: list[str], folder: Path, seconds: float, **variables: str) -> dict[str, Outcome]:
    """In a process of their own. The cache of compiled programs lies beside `folder`, for both sides."""
    # Reports record jaxpriv's version, which Python reads from an installed package's metadata.
    (folder / "jaxpriv.dist-info").mkdir(parents=True)
    (folder / "jaxpriv.dist-info/METADATA").write_text(f"Name: jaxpriv\nVersion: {PROJECT['version']}\n")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]),
        "HF_HUB_OFFLINE": "1",
        "JAX_COMPILATION_CACHE_DIR": str(folder.parent / "programs"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-m", "benchmarks.accelerator.worker", str(folder), *names]
    try:
        code = subprocess.run(command, env=environment | variables, timeout=seconds).returncode
        unfinished = {FAILED: f"the process ended with {code}"}
    except subprocess.TimeoutExpired:
        unfinished = {NOT_RUN: OUT_OF_TIME}
    paths = {name: folder / f"{name}.json" for name in names}
    return {name: json.loads(path.read_text()) if path.exists() else unfinished for name, path in paths.items()}


def judge(job: Job, cpu: Outcome, device: Outcome) -> tuple[str, str]:
    """The result, and the reason for it."""
    for result in (FAILED, NOT_RUN):
        for side, outcome in (("CPU", cpu), ("device", device)):
            if result in outcome:
                return result, f"{side}: {outcome[result]}"
    largest, part = max(difference(cpu["answers"][0], answer) for answer in device["answers"])
    allowed = job.float32 if device["float32"] else job.default
    return AGREES if largest <= allowed else FAILED, f"{largest:.2g} of {allowed:g} allowed, in {part}"


def print_table(judged: dict[str, tuple[str, str]], cpu: dict[str, Outcome], device: dict[str, Outcome]) -> None:
    def times(outcome: Outcome) -> str:
        return "; ".join(f"{seconds:.1f}" for seconds in outcome.get("seconds", ()))

    row = "{:<15}{:<14}{:<14}{:<9}{}".format
    print(row("Job", "CPU, s", "Device, s", "Result", "Largest difference, or cause"))
    for name, (result, reason) in judged.items():
        print(row(name, times(cpu[name]), times(device[name]), result, reason))
    if ran := next((outcome for outcome in device.values() if "device" in outcome), None):
        print(f"\nDevice: {ran['device']}. Times are of a first run and of a second.")
        if ran["platform"] == "cpu":
            print("JAX found no accelerator, so the CPU was compared with itself, and compiled only once.")


def print_remedies(judged: dict[str, tuple[str, str]]) -> None:
    skipped = {name: reason for name, (result, reason) in judged.items() if result == NOT_RUN}
    late = [name for name, reason in skipped.items() if reason.endswith(OUT_OF_TIME)]
    if late:
        print(f'For the jobs that ran out of time: make accelerator JOBS="{" ".join(late)}"')
    if len(skipped) > len(late):
        missing = [line for line in PROJECT["dependencies"] if not _is_installed(re.split(r"[^\w.-]", line)[0])]
        print(f"For the missing modules: {shlex.join([sys.executable, '-m', 'pip', 'install', *(missing or ['.'])])}")
        print("Without a network, see 'Missing packages' in docs/accelerators.md.")


def _is_installed(package: str) -> bool:
    return any(metadata.distributions(name=package))


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; by default all")
    parser.add_argument("--seconds", type=float, default=470, help="when to stop the jobs; by default %(default)s")
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.jobs if name not in JOBS]:
        parser.error(f"there is no job '{unknown[0]}'. Choose from {', '.join(JOBS)}.")
    names, deadline = list(dict.fromkeys(given.jobs or JOBS)), time.monotonic() + given.seconds

    with tempfile.TemporaryDirectory() as scratch:
        cpu = run_jobs(names, Path(scratch, "CPU"), given.seconds * 2 / 3, JAX_PLATFORMS="cpu")
        device = run_jobs(names, Path(scratch, "device"), deadline - time.monotonic())
    judged = {name: judge(JOBS[name], cpu[name], device[name]) for name in names}
    print_table(judged, cpu, device)
    print_remedies(judged)
    results = [result for result, _ in judged.values()]
    print(
        f"Jobs that agree: {results.count(AGREES)}. Failed: {results.count(FAILED)}. Not run: {results.count(NOT_RUN)}."
    )
    return 1 if FAILED in results else 2 if NOT_RUN in results else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
