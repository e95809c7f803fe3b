import sys
import warnings

from jaxpriv import progress


def test_a_notebook_without_widgets_gets_plain_lines_and_no_warning(monkeypatch, capsys):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setenv("FORCE_COLOR", "1")  # As a kernel does, which makes Rich see a terminal.
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    monkeypatch.setattr(progress, "_LOG_INTERVAL_SECONDS", 0)
    with warnings.catch_warnings(action="error"), progress.track("Training", 4, shown=True) as advance:
        advance(1)
    assert capsys.readouterr().err == "Training\nTraining: 25%, 0:00:00 left\n"
