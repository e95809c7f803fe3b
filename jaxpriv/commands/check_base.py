"""`jaxpriv check-base`."""

from collections.abc import Mapping, Sequence

from jaxpriv.adapters.base_comparison import compare_bases
from jaxpriv.inputs.texts.records import Source, parse_fields, read_records
from jaxpriv.progress import track
from jaxpriv.report.report import Report
from jaxpriv.runs.folder import open_run
from jaxpriv.storage import PathLike


def check_base(
    base: PathLike,
    trusted: PathLike,
    out: PathLike | None = None,
    *,
    data: Source | None = None,
    general: Source | None = None,
    fields: str | Sequence[str] | Mapping[str, str] = (),
    progress: bool = True,
) -> Report:
    """Compares a base with a copy that you trust. It fails if they differ by more than rounding to 16 bits.

    Args:
        base: The model in doubt, as a folder or a hub name.
        trusted: The same model from its makers, likewise.
        out: The folder for the report. None writes nothing.
        data: Records of your own domain, on some of which the two losses are compared.
        general: Ordinary text, likewise.
        fields: The field that holds each part of a record in `data`, such as `{"text": "body"}`.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: If either cannot be loaded, or they are not two copies of one architecture.
    """
    run = open_run(out)
    named = parse_fields(fields)
    records = {}
    if data is not None:
        records["own"] = read_records(data, "own", named)
    if general is not None:
        records["general"] = read_records(general, "general", {})
    with track("Comparing", None, shown=progress):
        report = compare_bases(base, trusted, records)
    return run.finish(report)
