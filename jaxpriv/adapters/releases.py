"""Holding what `jaxpriv.json` says of tuned weights against those weights, their base and their records."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from etils import epath

from jaxpriv.adapters.claim_checks import check_claim
from jaxpriv.inputs.texts.split import Split
from jaxpriv.language.hf.release import Release, same_weights
from jaxpriv.runs.names import RELEASE_FILE
from jaxpriv.verdict.checks import Check

_TUNED_BASE = "The base was itself tuned by jaxpriv. What it learnt then is neither audited nor covered by any ε."
_OTHER_BASE = "The base's files are not those that the tuning began from. If it is another model, a leak may not show."


def is_tuned(base_folder: Path | epath.Path) -> bool:
    return (base_folder / RELEASE_FILE).exists()


def check_release(
    release: Release | None, target: dict[str, str], base: dict[str, str], base_folder: Path | epath.Path, split: Split
) -> tuple[list[Check], dict[str, Any] | None]:
    """The checks, and `dp` of the report if the claim holds up. `target` and `base` are their files' hashes."""
    if is_tuned(base_folder):
        return [Check("tuned_base", False, _TUNED_BASE)], None
    if release is None:
        return [], None
    if not same_weights(release.files, target):
        return [Check("release", False, f"{RELEASE_FILE} describes other weights than those beside it.")], None
    checks = [] if same_weights(release.base, base) else [Check("base", True, _OTHER_BASE, limits_a_pass=True)]
    if release.dp is None:
        return checks, None
    check, upheld = check_claim(release.dp, split)
    return [*checks, check], asdict(upheld) if upheld else None
