"""The whole `audit` command at growing numbers of models: time and memory beside `--dry-run`'s, and attack strength."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jaxpriv

CONFIG = Path(__file__).parent.parent / "configs" / "location30.yaml"
ATTACKS = ("lira_online", "lira_offline", "rmia_online", "loss")


def run(command: list[str]) -> tuple[float, int]:
    """Its seconds, and its peak memory in bytes."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("location30", type=Path)
    parser.add_argument("--models", type=int, nargs="+", default=[4, 8, 16, 32, 64, 256])
    arguments = parser.parse_args()
    for models in arguments.models:
        command = [sys.executable, "-m", "jaxpriv", "audit", str(CONFIG), "--set", f"shadows.count={models}"]
        command += ["--set", f"data.source={arguments.location30.resolve()}"]
        estimate = subprocess.run([*command, "--dry-run"], capture_output=True, text=True, check=True).stdout
        with tempfile.TemporaryDirectory() as folder:
            seconds, memory = run([*command, "--out", folder])
            findings = {each.attack: each for each in jaxpriv.gate(folder).findings}
        print(f"{models} models: {seconds:.0f} s and {memory / 1e9:.2f} GB")
        print(*(f"  dry run, {line}" for line in re.findall("^(?:Time|Memory).*", estimate, re.MULTILINE)), sep="\n")
        for each in (findings[name] for name in ATTACKS if name in findings):
            print(
                f"  {each.attack}: AUC {each.auc.value:.3f}, TPR {each.tpr[0].value:.1%} at {each.tpr[0].fpr:.0%} FPR"
            )


if __name__ == "__main__":
    main()
