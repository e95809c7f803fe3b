"""`make accelerator` must never call a job that went wrong, or did not run, a success."""

import math

import pytest

from benchmarks.accelerator.__main__ import judge, main
from benchmarks.accelerator.answers import difference
from benchmarks.accelerator.jobs import JOBS, Job

VALUES = [99.0, 101.0]

# Python runs a sitecustomize.py as it starts. This one spoils one function, on the device's side alone.
WRONG_ON_THE_DEVICE = """
import sys

if any(argument.endswith("device") for argument in sys.orig_argv):
    import jaxpriv

    right = jaxpriv.tfo_scores
    jaxpriv.tfo_scores = lambda *given, **named: right(*given, **named | {"steps": named["steps"] - 1})
"""


def ran(*answers, float32=True):
    return {"answers": [{"scores": values} for values in answers], "float32": float32}


def row_of(job, printed):
    return next(line for line in printed.splitlines() if line.startswith(f"{job} "))


@pytest.fixture
def put_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return lambda module, source: (tmp_path / f"{module}.py").write_text(source)


def test_a_difference_is_measured_against_the_spread_and_names_the_worst_part():
    expected = {"losses": VALUES, "texts": ["a", "b", "c", "d"]}
    assert difference(expected, expected | {"losses": [99.5, 101.5]}) == (pytest.approx(0.5), "losses")
    assert difference(expected, expected | {"texts": ["a", "b", "c", "e"]}) == (0.25, "texts")


@pytest.mark.parametrize(
    ("expected", "found"),
    [
        ({"a": VALUES, "b": VALUES}, {"a": VALUES, "b": [99.0, math.nan]}),
        ({"a": [1.0, math.inf]}, {"a": [1.0, math.inf]}),
        ({"a": VALUES}, {"a": VALUES[:1]}),
        ({"a": VALUES, "b": VALUES}, {"a": VALUES}),
        ({"a": [0.0, 0.0]}, {"a": [0.0, 0.0]}),
        ({"a": []}, {"a": []}),
        ({}, {}),
    ],
)
def test_answers_that_show_nothing_do_not_agree(expected, found):
    assert difference(expected, found)[0] == math.inf


@pytest.mark.parametrize(
    ("device", "result"),
    [
        (ran(VALUES, VALUES), "agrees"),
        (ran(VALUES, [99.05, 101.05]), "failed"),
        (ran(VALUES, [99.05, 101.05], float32=False), "agrees"),
        (ran([99.2, 101.2], VALUES, float32=False), "failed"),
    ],
)
def test_each_run_is_held_to_the_limit_of_its_precision(device, result):
    assert judge(Job("", 0.01, 0.1), ran(VALUES, VALUES), device)[0] == result


@pytest.mark.parametrize(
    ("jax_source", "seconds", "code", "reason", "remedy"),
    [
        ("import absent", 60, 2, "not run  CPU: no module absent", "-m pip install"),
        ("import time; time.sleep(60)", 1, 2, "not run  CPU: out of time", 'JOBS="pve"'),
        ("raise RuntimeError", 60, 1, "failed   CPU: RuntimeError", ""),
        ("import os; os._exit(0)", 60, 1, "failed   CPU: the process ended", ""),
    ],
)
def test_a_job_without_an_answer_is_no_success(put_on_path, capsys, jax_source, seconds, code, reason, remedy):
    put_on_path("jax", jax_source)
    assert main(["pve", f"--seconds={seconds}"]) == code
    printed = capsys.readouterr().out
    assert reason in row_of("pve", printed)
    assert remedy in printed
    assert "Jobs that agree: 0." in printed


@pytest.mark.slow
def test_a_device_that_skips_a_step_fails(put_on_path, capsys):
    put_on_path("sitecustomize", WRONG_ON_THE_DEVICE)
    assert main(["pve"]) == 1
    assert "allowed, in TFO" in row_of("pve", capsys.readouterr().out)


@pytest.mark.slow
def test_every_job_agrees_on_a_cpu(monkeypatch, capsys):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    assert main(["--seconds=3600"]) == 0  # Other tests share the cores.
    assert f"Jobs that agree: {len(JOBS)}." in capsys.readouterr().out
