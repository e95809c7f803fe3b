"""A run that is planned, checked and ready: one variant for an audit, or several to compare."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import jax
from etils import epath

from jaxpriv.attacks.catalog import choose_attacks
from jaxpriv.config.comparison import Entry, sole_entry
from jaxpriv.core.recipe import Stage
from jaxpriv.errors import located, require
from jaxpriv.shadows.run import run_sweep
from jaxpriv.shadows.sweep import Order, Sweep, plan_sweep
from jaxpriv.signals.store import FolderStore, MemoryStore, Store
from jaxpriv.training.recipe import Training
from jaxpriv.training.settings import TrainSettings
from jaxpriv.workflows.auto_rate import RATES, Choice, pilot_orders, read_choice
from jaxpriv.workflows.inputs import Inputs
from jaxpriv.workflows.splits import Splits, draw_splits
from jaxpriv.workflows.stages import Stages, at_rate, same_params

FRESH_WEIGHTS = "For fresh ones, give a factory that takes `num_classes` and `rngs`."


@dataclass(frozen=True)
class Variant:
    """One entry's models.

    Attributes:
        orders: One for each row of the splits' `member`.
        export: The model whose weights are handed out, if any is.
        attacks: Those that run on the weights. `attacks_on_outputs` differ if HAMP's output step hides the weights.
        dp: The guarantee of the first model's training, if it has one.
        fixed_start: Whether every model begins from a given module's weights.
    """

    entry: Entry
    orders: list[Order]
    export: Order | None
    attacks: list[str]
    attacks_on_outputs: list[str]
    notes: list[str]
    queries: int
    dp: dict[str, Any] | None
    fixed_start: bool
    choice: Choice | None = None


@dataclass(frozen=True)
class Study:
    """`pilots` holds the orders of each entry whose rate is still to be chosen, and the sweep holds them too."""

    stages: Stages
    variants: list[Variant]
    sweep: Sweep
    pilots: dict[str, list[Order]]
    trained: int = 0

    @property
    def splits(self) -> Splits:
        return self.stages.splits

    @property
    def inputs(self) -> Inputs:
        return self.stages.inputs


def prepare_audit(inputs: Inputs, out: epath.Path | None) -> Study:
    config, given = inputs.config, inputs.objects
    if config.cwrf and inputs.has_target:
        inputs.require_initial()
    require(
        not (inputs.has_target and (config.cwrf or inputs.has_initial)),
        "`audit` judges a target as it is. To apply CWRF to it, and get the new weights, run `jaxpriv defend`.",
    )
    entry = sole_entry(config)
    if given.recipe is not None:
        only_queries = TrainSettings(augment=config.train.augment, crop_padding=config.train.crop_padding)
        require(
            config.train == only_queries and given.optimizer is None and given.loss is None and entry.name == "plain",
            "a recipe does its own training, so optimizer, loss, defense, cwrf and train settings have no effect. "
            "Remove them.",
        )
        entry = replace(entry, own_recipe=True)
    return prepare_study(inputs, out, [entry], compared=False)


def prepare_study(
    inputs: Inputs,
    out: epath.Path | None,
    entries: Sequence[Entry],
    *,
    compared: bool = True,
    export: bool = False,
    scoring: Callable[[Stages], list[Order]] | None = None,
) -> Study:
    """Checks all that can be checked before training, and writes nothing.

    Args:
        inputs: What the entries have in common.
        out: The folder whose finished work is reused.
        entries: The variants.
        compared: Whether an entry's settings apply to a supplied target too, and not just to its shadows.
        export: Whether each entry's first model is to be handed out.
        scoring: Gives the further orders of `weights`, which can do without shadows.
    """
    examples, cwrfs = inputs.examples(), [entry.config.cwrf for entry in entries if entry.config.cwrf]
    if scoring and inputs.config.cwrf:
        cwrfs.append(inputs.config.cwrf)
    target = inputs.target_members(examples)
    if cwrfs and target is not None:
        inputs.require_initial()
    require(
        not inputs.has_initial or (cwrfs and target is not None),
        "target.initial applies only to CWRF on a target. Remove it.",
    )
    require(
        (inputs.objects.loss is None and not any(entry.config.train.loss for entry in entries))
        or any(entry.config.cwrf or not entry.config.defense.replaces_loss for entry in entries),
        "the defence brings its own loss, so yours would have no effect. Remove it, or use dp_sgd or cwrf.",
    )
    stages = Stages(inputs, draw_splits(inputs.config, examples, target, cwrfs, lone_model=bool(scoring)))
    variants, pilots = [], {}
    for entry in entries:
        with located(f"'{entry.name}'") if compared else nullcontext():
            if entry.config.cwrf and entry.config.cwrf.rate == "auto":
                pilots[entry.name] = pilot_orders(stages, entry)
            variants.append(_variant(stages, entry, RATES[-1], compared=compared, export=export))
    more = [order for orders in pilots.values() for order in orders] + (scoring(stages) if scoring else [])
    store = MemoryStore() if out is None else FolderStore(out / "pieces")
    return Study(stages, variants, _plan(stages, variants, more, store), pilots)


def run_study(study: Study, *, progress: bool) -> Study:
    """Chooses any rates that are open, and then trains and measures all that the store lacks."""
    if study.pilots:
        trials = replace(study.sweep, orders=[order for orders in study.pilots.values() for order in orders])
        run_sweep(trials, progress=progress)
        variants = [_settled(study, trials, variant) for variant in study.variants]
        study = replace(study, variants=variants, sweep=_plan(study.stages, variants, [], trials.store), pilots={})
    return replace(study, trained=run_sweep(study.sweep, progress=progress))


def _settled(study: Study, trials: Sweep, variant: Variant) -> Variant:
    if not (orders := study.pilots.get(variant.entry.name)):
        return variant
    choice = read_choice(trials, orders, study.splits.validation, variant.entry)
    options = {"compared": variant.orders[0].label is not None, "export": variant.export is not None}
    return replace(_variant(study.stages, variant.entry, choice.rate, **options), choice=choice)


def _plan(stages: Stages, variants: Sequence[Variant], more: list[Order], store: Store) -> Sweep:
    orders = [order for variant in variants for order in (*variant.orders, variant.export) if order]
    return plan_sweep(stages.splits.examples, orders + more, store, stages.inputs.config.shadows)


def _variant(stages: Stages, entry: Entry, auto_rate: float, *, compared: bool, export: bool) -> Variant:
    splits, config, label = stages.splits, entry.config, entry.name if compared else None
    resolved = at_rate(entry, auto_rate) if config.cwrf and config.cwrf.rate == "auto" else entry
    attacks, on_outputs, notes = _choose_attacks(splits, entry)
    meters = stages.measurements(config.model, config.train)
    on_shadows = [meters.logits] + [meters.donors] * config.defense.masks_outputs

    shadow = stages.final(resolved, False) if len(splits.halves) else None
    first = shadow if splits.paired else stages.final(resolved, True) if compared else stages.supplied()
    assert first
    targets = len(splits.member) if splits.paired else 1
    orders = [
        Order(job, first, on_shadows + [meters.gradnorm] * ("gradnorm" in on_outputs), label)
        for job in splits.jobs[:targets]
    ]
    orders += [Order(job, shadow, on_shadows, label) for job in splits.jobs[targets:] if shadow]

    dp, exported = _guarantee(first), None
    if export:
        job = replace(orders[0].job, secret=True) if dp else orders[0].job
        exported = Order(job, first, [meters.logits] + [meters.gradnorm] * ("gradnorm" in attacks), label, keep=True)
        if dp and not splits.paired:
            orders[0] = exported

    built = stages.model(config.model)
    fixed_start = built.fixed_start and not entry.own_recipe and config.shadows.count > 0
    if fixed_start and stages.inputs.has_target:
        start = built.model.init(jax.random.key(0), jax.device_put(splits.examples.x[:1]))
        require(
            not same_params(start, stages.inputs.target_weights(built.shapes)),
            f"the shadows would start from the target's own weights, and so know its members. {FRESH_WEIGHTS}",
        )
    return Variant(entry, orders, exported, attacks, on_outputs, notes, meters.queries, dp, fixed_start)


def _choose_attacks(splits: Splits, entry: Entry) -> tuple[list[str], list[str], list[str]]:
    member, population = splits.member[:, splits.attacked], splits.population[splits.attacked]
    attacks, notes = choose_attacks(entry.config.attacks, member, population, paired=splits.paired, has_weights=True)
    if not entry.config.defense.masks_outputs:
        return attacks, attacks, notes
    # The output step keeps every label, so that is where an attacker would turn.
    on_labels = ["label_only"] * (len(splits.halves) > 2 * splits.paired and "label_only" not in attacks)
    on_outputs = [name for name in attacks if name != "gradnorm"] + on_labels
    require(on_outputs, "HAMP's output step hides the weights, which gradnorm needs. Name other attacks.")
    return attacks, on_outputs, notes


def _guarantee(stage: Stage) -> dict[str, Any] | None:
    """Only training from fresh weights has one. CWRF's start and mask already depend on the members."""
    return stage.recipe.method.dp if isinstance(stage.recipe, Training) and not stage.needs else None
