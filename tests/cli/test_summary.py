"""Ids and names stay text wherever they are shown. `tests/report/test_page.py` tries the page in a browser."""

import csv
import dataclasses
import io
import re
import sys

import pytest

import jaxpriv
from jaxpriv.cli.summary import say, show_report
from jaxpriv.progress import track, warn
from jaxpriv.report.spreadsheet import table_bytes
from tests.cases import ROOT

NAME = "[red]a[/b] :smile: {0} \x1b]0;t\x07\x9b2J\u202e\r"
SHOWN = r"[red]a[/b] :smile: {0} \x1b]0;t\x07\x9b2J\u202e\r"


@pytest.fixture
def terminal(monkeypatch, capsys):
    """Returns what a terminal was sent, less the colours and cursor moves of rich itself."""
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "200")
    return lambda: re.sub(r"\x1b\[[\d;?]*[mlhK]", "", "".join(capsys.readouterr()))


def test_messages_warnings_and_progress_show_a_name_as_text(terminal):
    for show in (say, warn):
        show(NAME)
        assert terminal() == f"{SHOWN}\n"
    with track(NAME, 1, shown=True):
        pass
    assert SHOWN in terminal()


def test_a_comparisons_tables_show_a_name_as_text(terminal):
    report = jaxpriv.gate(ROOT / "tests/report/format-1-defend")
    differences = [dataclasses.replace(each, baseline=NAME) for each in report.comparison.differences]
    show_report(dataclasses.replace(report, comparison=dataclasses.replace(report.comparison, differences=differences)))
    assert SHOWN in terminal()


def test_an_output_with_a_code_page_gets_what_it_lacks_spelt_out(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    say("é ε")
    assert sys.stdout.buffer.getvalue() == b"\xe9 \\u03b5\n"


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "name", ["=1+1", "+1", "-a", "@a", " =1", "\t=1", "\uff1d1", "a;=1", "a\t=1", "a\n=1", 'a",=1']
)
def test_no_id_becomes_a_formula_whatever_a_spreadsheet_splits_at(name, separator):
    text = table_bytes([name, "-7"], {"member": [1, 0]}).decode()
    cells = [cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator) for cell in row]
    assert not [cell for cell in cells if re.match(r"\s*([=+@\uff1d]|-\D)", cell)]
    assert [row[0].removeprefix("'") for row in csv.reader(io.StringIO(text, newline=""))] == ["id", name, "-7"]


@pytest.mark.slow
@pytest.mark.parametrize("run", ["adapter", "base", "defend", "recovery", "remedies", "weights"])
def test_every_page_escapes_its_reasons_notes_and_settings(run):
    markup = "</pre><script>alert(1)</script>"
    report = jaxpriv.gate(ROOT / f"tests/report/format-1-{run}")
    page = dataclasses.replace(report, notes=[markup], reasons=[markup], provenance=report.provenance | {"a": markup})
    assert "<script" not in (html := page.to_html())
    assert "&lt;script&gt;alert(1)" in html
