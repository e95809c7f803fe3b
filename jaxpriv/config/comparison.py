"""The entries that `defend` and `weights` compare."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from jaxpriv.config.audit import AuditConfig, parse_audit_config
from jaxpriv.config.sections import as_mapping, parse_section
from jaxpriv.cwrf.recipes import Edit
from jaxpriv.cwrf.settings import CwrfSettings, WeightsSettings
from jaxpriv.defenses.catalog import Defense
from jaxpriv.errors import listing, located, require, suggest

CONTROLS_OFFER = (
    "CWRF is compared here without all its controls: rate 0, a random mask, and the defence from scratch. Add "
    "--controls, or `controls: true`, to see whether the scores are what helps."
)

_REPLACEABLE = ("defense", "cwrf", "train", "model")
_LONGEST_NAME = 60
_REAL_REFERENCE = "real reference"


@dataclass(frozen=True)
class Entry:
    """One way of training.

    Attributes:
        edit: Takes the place of the one that `config.cwrf` describes, for pruning and the ablations.
        own_recipe: Whether the user's training function makes it.
        controls: The names of the entries that are its controls.
        lacks_controls: Whether one of CWRF's three is not among them.
        shows_real_reference: Whether it was added only for that, and so is of no use without reference records.
    """

    name: str
    config: AuditConfig
    edit: Edit | None = None
    own_recipe: bool = False
    controls: tuple[str, ...] = ()
    lacks_controls: bool = False
    shows_real_reference: bool = False

    @property
    def folder(self) -> str:
        return folder_name(self.name)


class Named(Protocol):
    @property
    def name(self) -> str: ...


def folder_name(name: str) -> str:
    return re.sub(r"[^\w+=.-]+", "-", name).strip(".-") or "entry"


def sole_entry(config: AuditConfig) -> Entry:
    """The config as it stands, named for its defence."""
    parts = [config.defense.name] * (config.defense != Defense()) + ["cwrf"] * bool(config.cwrf)
    return Entry("+".join(parts) or "plain", config)


def undefended(config: AuditConfig) -> Entry:
    return Entry("plain", replace(config, defense=Defense(), cwrf=None))


def parse_comparison(document: Mapping[str, Any]) -> tuple[AuditConfig, list[Entry]]:
    """`defend`'s config and entries. Without `compare`, they are no defence and the config as it stands."""
    common = {key: value for key, value in document.items() if key not in ("compare", "controls")}
    config, entries = parse_audit_config(common), []
    for name, sections in listed_entries(document, _REPLACEABLE):
        with located(f"compare.{name}, whose sections replace the config's whole"):
            entries.append(Entry(name, parse_audit_config(common | sections)))
    if not entries:
        entries = list({entry.name: entry for entry in (undefended(config), sole_entry(config))}.values())
    return config, _with_controls(entries, add=wants_controls(document, any(entry.config.cwrf for entry in entries)))


def listed_entries(document: Mapping[str, Any], replaceable: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each name in `compare`, and the sections that it replaces."""
    for name, given in as_mapping("compare", document.get("compare")).items():
        require(not isinstance(name, bool), f"compare: YAML reads a name as the switch {name}. Put it in quotes.")
        require(
            given is not None,
            f"compare.{name} is empty. Write {{}} for the config as it stands, or {{defense: null, cwrf: null}} for no "
            "defence, or remove the entry.",
        )
        sections = as_mapping(f"compare.{name}", given)
        for key in sections:
            require(
                key in replaceable,
                f"compare.{name}: an entry cannot replace '{key}', since all share their splits and attacks. "
                + suggest(str(key), replaceable),
            )
        yield str(name), sections


def wants_controls(document: Mapping[str, Any], has_cwrf: bool) -> bool:
    controls = document.get("controls") or False
    require(isinstance(controls, bool), f"controls is {controls!r}. It must be true or false.")
    require(not controls or has_cwrf, "controls are CWRF's, and no entry has `cwrf`.")
    return controls


def parse_weights_study(document: Mapping[str, Any]) -> tuple[AuditConfig, list[Entry]]:
    """The config, which always has `cwrf`, and the entries: the trained model, its prunings, and the ablations."""
    settings = parse_section("weights", WeightsSettings, document.get("weights"))
    config = parse_audit_config({key: value for key, value in document.items() if key != "weights"})
    cwrf = config.cwrf or CwrfSettings()
    rate = 0.0 if cwrf.rate == "auto" else cwrf.rate
    require(
        rate and cwrf.mask == "pve",
        "`weights` studies the highest scores, so cwrf.rate must be a share above 0, and cwrf.mask must be pve.",
    )
    require(settings.ablations or config.defense == Defense(), "`defense` applies only to the ablations. Remove it.")
    config, plain = replace(config, cwrf=cwrf), undefended(config)
    pruning = replace(plain.config, cwrf=replace(cwrf, kl_weight=0.0))
    entries = [plain]
    # Pruning nothing shows what the fine-tuning does alone.
    sparsities = (0.0, *sorted(settings.sparsities)) if settings.sparsities else ()
    entries += [Entry(f"pruned {100 * each:g}%", pruning, Edit(each, "lowest", "zero")) for each in sparsities]
    if settings.ablations:
        entries += [
            Entry("A1 zeroed", config, Edit(rate, to="zero")),
            Entry("A2 tune the selected", config, Edit(rate, tune="selected")),
            Entry("A3 CWRF", config),
        ]
        if config.defense != Defense():
            entries.append(Entry(f"{config.defense.name} from scratch", replace(config, cwrf=None)))
    return config, entries


def check_names(entries: Sequence[Named]) -> None:
    """Each names a folder, perhaps on a disk that ignores letter case."""
    for entry in entries:
        require(
            len(entry.name.strip()) > 0 and len(entry.name.encode(errors="replace")) <= 2 * _LONGEST_NAME,
            f"compare: the name '{entry.name[:_LONGEST_NAME]}' is empty or too long. Choose a short one.",
        )
        folder = folder_name(entry.name)
        alike = [f"'{each.name}'" for each in entries if folder_name(each.name).casefold() == folder.casefold()]
        require(len(alike) == 1, f"compare: {listing(alike)} would share the folder '{folder}'. Rename one.")


def _with_controls(entries: list[Entry], *, add: bool) -> list[Entry]:
    """Links each CWRF entry to those of its controls that are listed. If `add`, the others follow it."""
    known, result = {_essence(entry.config): entry.name for entry in reversed(entries)}, []
    for entry in entries:
        controls = _controls(entry.config)
        added = [
            Entry(f"{entry.name}, {title}", config, shows_real_reference=title == _REAL_REFERENCE)
            for title, config in controls.items()
            if add and config not in known
        ]
        known |= {each.config: each.name for each in added}
        names = tuple(known[each] for each in controls.values() if each in known)
        lacking = {title for title, config in controls.items() if config not in known} - {_REAL_REFERENCE}
        result += [replace(entry, controls=names, lacks_controls=bool(lacking)), *added]
    return result


def _controls(config: AuditConfig) -> dict[str, AuditConfig]:
    if not (cwrf := config.cwrf) or not cwrf.needs_scores:
        return {}
    # With the fine-tuning's batches and learning rate, since those were chosen to suit the defence.
    scratch = replace(cwrf.tuning(config.train), epochs=config.train.epochs, warmup_epochs=config.train.warmup_epochs)
    controls = {
        "rate 0": replace(config, cwrf=replace(cwrf, rate=0.0, accuracy_budget=None)),
        "random mask": replace(config, cwrf=replace(cwrf, mask="random")),
        "from scratch": replace(config, cwrf=None, train=scratch),
    }
    if cwrf.reference == "perturbed":
        controls[_REAL_REFERENCE] = replace(config, cwrf=replace(cwrf, reference="held_out"))
    return {title: _essence(each) for title, each in controls.items()}


def _essence(config: AuditConfig) -> AuditConfig:
    """Without settings for scores that are never taken, so that equal controls are seen to be equal."""
    if not (cwrf := config.cwrf) or cwrf.needs_scores or cwrf.rate == "auto":
        return config
    tuning: dict[str, Any] = {key: getattr(cwrf, key) for key in ("epochs", "batch_size", "learning_rate")}
    return replace(config, cwrf=CwrfSettings(cwrf.rate, mask="random" if cwrf.rate else "pve", **tuning))
