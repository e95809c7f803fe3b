"""`jaxpriv check-base`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxpriv.adapters.encoding import encode_records
from jaxpriv.errors import require
from jaxpriv.inputs.texts.records import Record, Source, parse_fields, read_records
from jaxpriv.language.hf.checkpoint import load_checkpoint, read_architecture
from jaxpriv.language.hf.differences import changed_settings, compare_tensors
from jaxpriv.language.hf.hub import file_hashes, find_folder
from jaxpriv.language.hf.sizing import choose_devices
from jaxpriv.language.hf.tensors import open_checkpoint
from jaxpriv.language.hf.tokenizer import has_tokenizer, load_tokenizer
from jaxpriv.language.scoring.forward import mean_losses
from jaxpriv.progress import track
from jaxpriv.report.base_check import BaseCheck, TextLoss
from jaxpriv.report.provenance import with_versions
from jaxpriv.report.report import Report, report_without_attacks
from jaxpriv.runs.folder import attempted, begin_run, write_report
from jaxpriv.storage import PathLike

_MOST_RECORDS = 200
_MOST_TOKENS = 128
# How an added token is found in a text.
_MATCHING = ("single_word", "lstrip", "rstrip")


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
    folder = attempted(out)
    sources = {"own": (data, parse_fields(fields)), "general": (general, {})}
    texts = {name: read_records(own, name, named) for name, (own, named) in sources.items() if own is not None}
    with track("Comparing", None, shown=progress):
        copies = find_folder(base), find_folder(trusted)
        require(not copies[0].samefile(copies[1]), "--base and --trusted are one folder. Give two copies.")
        settings, tensors = changed_settings(*copies), list(compare_tensors(*copies))
        both = all(map(has_tokenizer, copies))
        settings += _tokenizer_changes(copies) if both else []
        losses = _losses(copies, texts) if texts else []
    changed = [each for each in tensors if each.state == "changed"]
    rounded = sum(each.state == "rounded" for each in tensors)
    found = BaseCheck(len(tensors), rounded, sorted(changed, key=lambda each: -(each.distance or 1)), settings, losses)
    hashes = {
        role: file_hashes(open_checkpoint(own).paths) for role, own in zip(("base", "trusted"), copies, strict=True)
    }
    report = report_without_attacks(
        "base",
        "fail" if changed or settings else "pass",
        found.reasons(),
        notes=[] if both else ["The tokenizers were not compared, since a copy has none."],
        provenance=with_versions(
            {"command": "check-base", "base": str(base), "trusted": str(trusted), "sha256": hashes}
        ),
        changed_tensors=list(dict.fromkeys(each.key for each in changed)),
        base_check=found,
    )
    if folder is not None:
        begin_run(folder)
        write_report(folder, report)
    return report


def _tokenizer_changes(copies: Sequence[Path]) -> list[str]:
    """By what they hold, since saving one again changes its files."""

    def parts(folder: Path) -> dict[str, object]:
        tokenizer = load_tokenizer([folder])
        rules = json.loads(tokenizer.inner.backend_tokenizer.to_str())
        # Files differ in whether an option that is off is null, false or empty.
        options = {key: value for key, value in rules["model"].items() if value}
        added = {each["content"]: [each[key] for key in _MATCHING] for each in rules["added_tokens"]}
        splitting = rules["normalizer"], rules["pre_tokenizer"], options, added
        tokens = tokenizer.inner.get_vocab(), tokenizer.frame, tokenizer.ends
        return {"tokenizer": (splitting, tokens), "chat template": tokenizer.inner.chat_template}

    own, trusted = map(parts, copies)
    return [name for name in own if own[name] != trusted[name]]


def _losses(copies: Sequence[Path], records: Mapping[str, list[Record]]) -> list[TextLoss]:
    tokenizer, shapes = load_tokenizer(copies[::-1]), [read_architecture(folder)[1] for folder in copies]
    longest, texts = min(_MOST_TOKENS, *(shape.context for shape in shapes)), {}
    for name, own in records.items():
        rows = np.random.default_rng(0).permutation(len(own))[:_MOST_RECORDS]
        some, names = [own[row] for row in rows], [own[row].id or row for row in rows]
        encoded = encode_records(some, names, tokenizer, longest, shapes[0].vocabulary, instructions_as_chat=False)
        texts[name] = [text for text in encoded if text.predicted]
        require(texts[name], f"no record of the {name} text has two tokens or more. Check the file.")

    def measure(folder: Path) -> list[float]:
        model, means = load_checkpoint(folder, devices=choose_devices(folder, "auto")), []
        for own in texts.values():
            losses = mean_losses(
                model, [each.ids for each in own], [each.scored("whole")[None] for each in own], lambda _: None
            )
            means.append(float(np.average(losses[0], weights=[each.predicted for each in own])))
        return means

    return list(map(TextLoss, texts, *map(measure, copies)))
