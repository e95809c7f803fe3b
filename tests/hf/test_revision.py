"""Revisions and subfolders, in a cache of the hub that is laid out by hand and read offline."""

import json
import shutil

import numpy as np
import pytest
from huggingface_hub import constants

import jaxpriv
from jaxpriv.language.hf.hub import HubName, find_folder
from jaxpriv.language.hf.revision import base_revision, check_revision, name_and_revision
from tests.language import copy_of, made_up_texts

OLD, NEW = "1a" * 20, "2b" * 20
TEXTS = made_up_texts(8)


@pytest.fixture
def snapshots(tmp_path, monkeypatch):
    """`lab/base` has other weights on `main` than under the tag `v1`."""
    home = tmp_path / "cache/models--lab--base"
    shutil.copytree(copy_of("gpt2", tmp_path / "old"), home / "snapshots" / OLD)
    halved = copy_of("gpt2", tmp_path / "new", tensors=lambda found: {key: found[key] / 2 for key in found})
    shutil.copytree(halved, home / "snapshots" / NEW)
    shutil.copytree(copy_of("gpt2-lora", tmp_path, config={"revision": "v1"}), home / "snapshots" / NEW / "runs/last")
    (home / "refs/refs/pr").mkdir(parents=True)
    for name, commit in {"main": NEW, "v1": OLD, "refs/pr/1": OLD}.items():
        (home / "refs" / name).write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    return home / "snapshots"


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("gpt2", ("gpt2", "", None)),
        ("gpt2@v1.0", ("gpt2", "", "v1.0")),
        ("lab/base/runs/epoch=2@refs/pr/1", ("lab/base", "runs/epoch=2", "refs/pr/1")),
        *((name, None) for name in ("lab/base@", "lab/base/../x", "lab/base@../x", "lab/base@a@b", "lab/base/*", "/a")),
    ],
)
def test_a_name_has_one_reading(name, parts):
    assert HubName.parse(name) == (parts and HubName(*parts))


def test_a_name_picks_its_revision_and_subfolder_and_a_folder_wins(snapshots, tmp_path):
    for name, place in {
        "": NEW,
        "@v1": OLD,
        f"@{OLD}": OLD,
        "@refs/pr/1": OLD,
        "/runs/last": f"{NEW}/runs/last",
    }.items():
        assert find_folder(f"lab/base{name}") == snapshots / place
    assert find_folder("lab/base", revision="v1") == snapshots / OLD
    assert find_folder("lab/base@main", revision="v1") == snapshots / NEW
    with pytest.raises(jaxpriv.InputError, match="no model or adapter in a folder 'runs/last'"):
        find_folder("lab/base/runs/last@v1")
    with pytest.raises(jaxpriv.InputError, match="'v2', which the adapter names"):
        find_folder("lab/base", revision="v2")
    (tmp_path / "lab/base@v1").mkdir(parents=True)
    assert find_folder("lab/base@v1").resolve() == tmp_path / "lab/base@v1"
    assert name_and_revision("base@v1", tmp_path / "lab/base@v1") == ("base@v1", None)


@pytest.mark.parametrize(
    ("given", "named", "same"),
    [
        ("@v1", "v1", True),
        (f"@{OLD}", "v1", True),
        ("@v1", OLD[:8], True),
        ("@main", "v1", False),
        ("@main", OLD, False),
        ("@v1", "not-cached", False),
    ],
)
def test_only_the_named_commit_meets_the_check(snapshots, given, named, same):
    folder = find_folder(f"lab/base{given}")
    for base in (f"lab/base{given}", folder):
        assert [each.passed for each in check_revision(base, folder, named)] == ([] if same else [False])


def test_an_audit_uses_the_adapters_revision_and_names_any_other(snapshots, tmp_path, one_device):
    def audit(base):
        report = jaxpriv.audit_adapter(base, "lab/base/runs/last", TEXTS[:4], TEXTS[4:], attacks=["loss"])
        checks = [(each.passed, each.limits_a_pass) for each in report.checks if each.name == "base_revision"]
        return report.subjects[0].utility["base_perplexity"], checks

    (named, none), (local, limited), (other, unmet) = map(audit, ("lab/base", tmp_path / "old/gpt2", "lab/base@main"))
    assert (none, limited, unmet) == ([], [(True, True)], [(False, False)])
    assert named == local
    assert not np.isclose(named, other)


def test_a_tuned_adapter_names_its_bases_revision_as_peft_reads_it(snapshots, tmp_path, one_device):
    config = {"base": "lab/base@v1", "train": {"epochs": 1, "max_tokens": 24}, "attacks": {"names": ["loss"]}}
    jaxpriv.tune(config, tmp_path / "out", data=made_up_texts(40), progress=False)
    written = json.loads((tmp_path / "out/adapter/adapter_config.json").read_text())
    assert (written["base_model_name_or_path"], written["revision"]) == ("lab/base", "v1")


@pytest.mark.parametrize("revision", [3, "../main", ["v1"]])
def test_a_damaged_revision_is_refused(revision, tmp_path):
    with pytest.raises(jaxpriv.InputError, match="no branch, tag or commit"):
        base_revision(copy_of("gpt2-lora", tmp_path, config={"revision": revision}))
