"""The whole `audit` command at growing numbers of models: time and memory beside `--dry-run`'s, and attack strength."""

import argparse
import re
import subprocess
import tempfile
import time
from pathlib import Path

import jaxpriv
from benchmarks.commands import JAXPRIV, peak_bytes

CONFIG = Path(__file__).parent.parent / "configs" / "location30.yaml"
ATTACKS = ("lira_online", "lira_offline", "rmia_online", "loss")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("location30", type=Path)
    parser.add_argument("--models", type=int, nargs="+", default=[4, 8, 16, 32, 64, 256])
    arguments = parser.parse_args()
    for models in arguments.models:
        command = ["audit", str(CONFIG), "--set", f"shadows.count={models}"]
        command += ["--set", f"data.source={arguments.location30.resolve()}"]
        estimate = subprocess.run([*JAXPRIV, *command, "--dry-run"], capture_output=True, text=True, check=True).stdout
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            memory = peak_bytes([*command, "--out", folder])
            seconds = time.perf_counter() - began
            findings = {each.attack: each for each in jaxpriv.gate(folder).findings}
        print(f"{models} models: {seconds:.0f} s and {memory / 1e9:.2f} GB")
        print(*(f"  dry run, {line}" for line in re.findall("^(?:Time|Memory).*", estimate, re.MULTILINE)), sep="\n")
        for each in (findings[name] for name in ATTACKS if name in findings):
            print(
                f"  {each.attack}: AUC {each.auc.value:.3f}, TPR {each.tpr[0].value:.1%} at {each.tpr[0].fpr:.0%} FPR"
            )


if __name__ == "__main__":
    main()
