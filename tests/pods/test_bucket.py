"""Run folders that can neither rename nor lock."""

import errno
import os

import pytest
from etils import epath
from fsspec.implementations.memory import MemoryFileSystem

import jaxpriv
from jaxpriv.sweep.supplied import read_checkpoint
from jaxpriv.tuning import tuner
from tests.cases import blobs, outputs
from tests.language import copy_of
from tests.pods import jobs


class Bucket(MemoryFileSystem):
    """Objects in memory. No library can reach them by a local path."""

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(os.fspath(path).removeprefix("s3://"))

    def glob(self, path):
        return [each.lstrip("/") for each in super().glob(path)]

    def mv(self, *_, **__):
        raise AssertionError("a bucket cannot rename")


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    monkeypatch.setattr("jaxpriv.storage.find_spec", bool)
    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setattr(type(epath.backend.fsspec_backend), "fs", lambda *_: Bucket())
    return f"s3://bucket/{tmp_path.name}"


def test_a_comparison_with_its_checkpoint_lives_in_a_bucket(bucket):
    config = jobs.SWEEP | {"compare": {"short": {"train": {"epochs": 1}}}, "shadows": {"count": 2}}
    config["attacks"] = {"names": ["loss"]}
    reports = [jaxpriv.defend(config, bucket, data=blobs(), progress=False) for _ in range(2)]
    assert [each.provenance["models_trained"] for each in reports] == [2, 0]
    assert jaxpriv.gate(bucket) == reports[1]
    assert read_checkpoint(epath.Path(bucket, "models/short/checkpoint"))["params"]["Dense_0"]["kernel"].shape == (
        12,
        32,
    )


@pytest.mark.parametrize("mounted", [False, True])
def test_a_tuning_resumes_and_exports_in_a_bucket(bucket, mounted, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    base, out = copy_of("gpt2", tmp_path), tmp_path / "run" if mounted else bucket
    monkeypatch.setattr(os, "replace", refuse)
    first = jobs.tune(base, out)
    monkeypatch.delattr(tuner, "take_step")
    assert jobs.tune(base, out).findings == first.findings == jaxpriv.gate(out).findings
    names = sorted(path.name for path in epath.Path(out, "adapter").iterdir())
    assert names == ["adapter_config.json", "adapter_model.safetensors", "jaxpriv.json"]


@pytest.mark.parametrize(("out", "remedy"), [("az://bucket/run", "pip install adlfs"), ("ftp://run", "gs://, s3://")])
def test_a_bucket_that_cannot_be_opened_is_refused(out, remedy, monkeypatch):
    monkeypatch.setattr("jaxpriv.storage.find_spec", lambda _: None)
    with pytest.raises(jaxpriv.InputError, match=remedy):
        jobs.sweep(out)


class ClientError(Exception):
    """As a bucket's client raises, which is no `OSError`."""


@pytest.mark.parametrize("error", [PermissionError, ClientError])
@pytest.mark.parametrize(
    ("denied", "use", "message"),
    [
        ("_open", lambda at: jaxpriv.attack(outputs(200), at), "/run.json: cannot write"),
        ("_open", lambda at: jaxpriv.init("audit", f"{at}/my.yaml"), "/my.yaml: cannot write"),
        ("exists", lambda at: jaxpriv.attack(outputs(200), at), ": cannot reach"),
        ("exists", lambda at: jaxpriv.audit(f"{at}/my.yaml"), "/my.yaml: cannot reach"),
        ("exists", lambda at: jaxpriv.audit(jobs.SWEEP | {"data": {"source": at}}), ": cannot reach"),
        ("exists", lambda at: jaxpriv.plan(4, 2, f"{at}/plan.npz"), "/plan.npz: cannot reach"),
        ("exists", jaxpriv.gate, ": cannot reach"),
    ],
    ids=["read-only", "init", "out", "config", "data", "plan", "gate"],
)
def test_a_bucket_that_denies_access_is_named(bucket, denied, use, message, error, monkeypatch):
    def deny(*_, **__):
        raise error("403 Forbidden")

    monkeypatch.setattr(Bucket, denied, deny)
    with pytest.raises(jaxpriv.InputError, match=rf"{bucket}{message} it \(.*403 Forbidden\).*your access"):
        use(bucket)
