import json
from dataclasses import replace

import numpy as np
import pytest
from etils import epath

import jaxpriv
from jaxpriv.runs.checkpoints import add_to_tally, open_tally
from jaxpriv.runs.folder import open_run
from tests.cases import outputs


@pytest.fixture(scope="module")
def narrow_pass():
    """A pass whose limit on AUC lies just beyond its widest interval."""
    report = jaxpriv.attack(outputs(leak=0), max_tpr="60%@10%", max_auc=0.9, progress=False)
    reach = np.max([[finding.auc.high, 1 - finding.auc.low] for finding in report.findings])
    report = jaxpriv.gate(report, max_auc=float(reach) + 0.001)
    assert report.verdict == "pass"
    return report


def audited(report, folder, weights):
    hashes = {"adapter": {"adapter_model.safetensors": weights, "adapter_config.json": folder.name}}
    report = replace(report, provenance=report.provenance | {"sha256": hashes})
    return open_run(folder).finish(add_to_tally(report, epath.Path(folder)))


def test_a_lucky_pass_lapses_as_checkpoints_follow(narrow_pass, tmp_path):
    open_tally(epath.Path(tmp_path), at_least=0)
    assert audited(narrow_pass, tmp_path / "checkpoint-1", "a").verdict == "pass"
    assert audited(narrow_pass, tmp_path, "a").candidates == 1
    assert jaxpriv.gate(tmp_path / "checkpoint-1").verdict == "pass"

    later = audited(narrow_pass, tmp_path / "checkpoint-2", "b")
    for report in (later, jaxpriv.gate(tmp_path / "checkpoint-1"), jaxpriv.gate(tmp_path)):
        assert (report.verdict, report.candidates) == ("inconclusive", 2)
    assert audited(narrow_pass, tmp_path / "another-run", "c").verdict == "pass"


def test_checkpoints_from_before_a_resumption_count_once(narrow_pass, tmp_path):
    for _ in range(2):
        open_tally(epath.Path(tmp_path), at_least=3)
    assert audited(narrow_pass, tmp_path / "checkpoint-4", "d").candidates == 4
    open_tally(epath.Path(tmp_path), at_least=4)
    assert jaxpriv.gate(tmp_path / "checkpoint-4").candidates == 4


def test_a_screening_passes_under_no_limit(narrow_pass, tmp_path):
    open_tally(epath.Path(tmp_path), at_least=0)
    screened = replace(narrow_pass, subjects=[replace(narrow_pass.subjects[0], shadows=0)])
    assert audited(screened, tmp_path / "checkpoint-1", "a").verdict == "inconclusive"
    assert jaxpriv.gate(tmp_path / "checkpoint-1", max_auc=0.99).verdict == "inconclusive"


@pytest.mark.parametrize(
    "content",
    ["{", {"jaxpriv_checkpoints_format": 2}, {"jaxpriv_checkpoints_format": 1, "weights": [], "elsewhere": -1}],
)
def test_a_tally_that_cannot_be_read_gives_no_pass(narrow_pass, tmp_path, content):
    open_run(tmp_path).finish(narrow_pass)
    (tmp_path / "checkpoints.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(jaxpriv.InputError, match=r"checkpoints\.json"):
        jaxpriv.gate(tmp_path)
