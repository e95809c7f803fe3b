"""From a config and the objects beside it to an audit that is checked and ready to run."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import optax
from etils import epath

from jaxpriv.attacks.catalog import choose_attacks
from jaxpriv.config.audit import AuditConfig, parse_audit_config
from jaxpriv.config.document import apply_overrides, read_document
from jaxpriv.config.imports import import_object
from jaxpriv.core.model import PyTree, Weights
from jaxpriv.core.recipe import Job, Recipe
from jaxpriv.data import plan
from jaxpriv.data.examples import Examples
from jaxpriv.data.lists import member_mask, read_list
from jaxpriv.data.sources import load_examples
from jaxpriv.errors import InputError, blamed_on, located, require
from jaxpriv.measure import classifier
from jaxpriv.models.catalog import ARCHITECTURES, BuiltModel, ModelSource, build_model
from jaxpriv.shadows.supplied import fit_weights, read_checkpoint
from jaxpriv.shadows.sweep import Sweep, plan_sweep
from jaxpriv.signals.store import FolderStore, MemoryStore
from jaxpriv.storage import PathLike, as_path
from jaxpriv.training import augment
from jaxpriv.training.own import OwnRecipe, TrainFunction
from jaxpriv.training.plain import Loss, PlainRecipe, cross_entropy
from jaxpriv.training.settings import TrainSettings, build_optimizer

Config = PathLike | Mapping[str, Any] | None
Data = tuple[Any, Any] | Mapping[str, Any]
Optimizer = optax.GradientTransformation | Callable[[int], optax.GradientTransformation]


@dataclass(frozen=True)
class Objects:
    """What a caller gives in memory. Each takes the place of its part of the config."""

    data: Data | None = None
    model: ModelSource | None = None
    optimizer: Optimizer | None = None
    loss: Loss | None = None
    augment: Callable[[jax.Array, jax.Array], jax.Array] | None = None
    recipe: TrainFunction | None = None
    target: PyTree = None
    members: Any = None


@dataclass(frozen=True)
class Study:
    """`member` is [models, N]; unless `paired`, its first row is the supplied target's."""

    config: AuditConfig
    sweep: Sweep
    member: np.ndarray
    population: np.ndarray
    canary: np.ndarray
    paired: bool
    attacks: list[str]
    queries: int
    notes: list[str]

    @property
    def targets(self) -> int:
        return len(self.member) if self.paired else 1


def prepare_study(source: Config, overrides: Mapping[str, Any], objects: Objects, out: epath.Path | None) -> Study:
    """Checks all that can be checked before training, and writes nothing."""
    config, folder = _load_config(source, overrides)
    examples = load_examples(config.data, folder, _named_arrays(objects.data))
    built = build_model(_model_source(config, objects, folder), examples)
    weights, target_member = _load_target(config, objects, folder, examples, built) or (None, None)
    paired = weights is None
    require(config.shadows.count or not paired, "shadows.count is 0 and there is no target, so no model to audit.")
    require(
        paired or not config.canaries.count,
        "canaries cannot be planted in a target that is already trained. Remove one.",
    )

    halves, population = _draw_plan(config, examples, target_member)
    examples, canary = plan.plant_canaries(examples, ~population, config.canaries.count, config.seed)
    member = halves if target_member is None else np.concatenate([target_member[None], halves])
    attacks, notes = choose_attacks(config.attacks, member, population, paired=paired, has_weights=True)
    if built.fixed_start and objects.recipe is None and config.shadows.count:
        notes.append(
            "Every model started from the weights of the given NNX module. For fresh ones, give a factory that takes `rngs`."
        )

    augmentation = _augmentation(config.train, objects, folder)
    recipe = _recipe(config.train, objects, folder, built, examples, augmentation, members=(~population).sum() / 2)
    queries = config.attacks.queries or min(2, len(augmentation.views))
    require(
        queries <= len(augmentation.views),
        f"attacks.queries is {queries}, but train.augment gives only {len(augmentation.views)} views of a record. Lower it.",
    )
    on_shadows = [classifier.logits(built.model, augmentation.views[:queries], examples.x)]
    on_targets = on_shadows + (
        [classifier.gradient_norms(built.model, built.shapes, examples.x)] if "gradnorm" in attacks else []
    )
    jobs = [Job(index, config.seed, np.flatnonzero(half)) for index, half in enumerate(halves)]
    models: list[Any] = [(job, on_targets if paired else on_shadows) for job in jobs]
    store = MemoryStore() if out is None else FolderStore(out / "pieces")
    sweep = plan_sweep(
        examples, built.shapes, recipe, models if paired else [(weights, on_targets), *models], store, config.shadows
    )
    return Study(config, sweep, member, population, canary, paired, attacks, queries, notes)


def _load_config(source: Config, overrides: Mapping[str, Any]) -> tuple[AuditConfig, epath.Path]:
    """Also returns the folder at which the config's relative paths start."""
    if source is None or isinstance(source, Mapping):
        return parse_audit_config(apply_overrides(source or {}, overrides)), epath.Path(".")
    path = as_path(source)
    document = read_document(path)
    with located(f"{path} (with --set)" if overrides else path):
        return parse_audit_config(apply_overrides(document, overrides)), path.parent


def _named_arrays(data: Data | None) -> Mapping[str, Any] | None:
    if data is None or isinstance(data, Mapping):
        return data
    require(
        isinstance(data, tuple | list) and len(data) == 2,
        "data must be (x, y), or a mapping with those keys. Name a file in the config's data.source.",
    )
    return {"x": data[0], "y": data[1]}


def _model_source(config: AuditConfig, objects: Objects, folder: epath.Path) -> ModelSource:
    if objects.model is not None:
        return objects.model
    if config.model.factory:
        return import_object("model.factory", config.model.factory, folder)
    if config.model.name is None:
        raise InputError(f"there is no model. Set model.name to one of {', '.join(ARCHITECTURES)}, or model.factory.")
    network = ARCHITECTURES[config.model.name].Network
    return lambda num_classes: network(config.model.options, num_classes)


def _load_target(
    config: AuditConfig, objects: Objects, folder: epath.Path, examples: Examples, built: BuiltModel
) -> tuple[Weights, np.ndarray] | None:
    checkpoint, listed = config.target.checkpoint, config.target.members
    has_weights, has_members = (
        objects.target is not None or bool(checkpoint),
        objects.members is not None or bool(listed),
    )
    require(has_weights == has_members, "a target needs both target.checkpoint and target.members. Add the other.")
    if not has_weights:
        return None
    with located("members" if objects.members is not None else (path := folder / as_path(str(listed)))):
        member = member_mask(
            read_list(path, "id") if objects.members is None else np.asarray(objects.members), examples.ids
        )
    with located("target" if objects.target is not None else (path := folder / as_path(str(checkpoint)))):
        return fit_weights(read_checkpoint(path) if objects.target is None else objects.target, built.shapes), member


def _draw_plan(
    config: AuditConfig, examples: Examples, target_member: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    groups = plan.group_numbers(examples.groups, len(examples))
    eligible = np.ones(len(examples), bool) if target_member is None else ~target_member
    # Non-members may be scarce beside a supplied target, and most of them are needed for its audit.
    size = min(
        round(config.shadows.population * len(examples)), int(eligible.sum()) // (2 if target_member is None else 5)
    )
    population = plan.draw_population(groups, size if config.shadows.count else 0, eligible, config.seed)
    return plan.draw_halves(groups, ~population, config.shadows.count, config.seed), population


def _augmentation(train: TrainSettings, objects: Objects, folder: epath.Path) -> augment.Augmentation:
    if objects.augment is not None:
        return augment.own(objects.augment)
    if isinstance(train.augment, str) and ":" in train.augment:
        return augment.own(import_object("train.augment", train.augment, folder))
    names = train.built_in_augmentations
    return augment.built_in(crop="crop" in names, mirror="mirror" in names, padding=train.crop_padding or 4)


def _recipe(
    train: TrainSettings,
    objects: Objects,
    folder: epath.Path,
    built: BuiltModel,
    examples: Examples,
    augmentation: augment.Augmentation,
    members: float,
) -> Recipe:
    if objects.recipe is not None:
        unread = (
            objects.optimizer
            or objects.loss
            or train != TrainSettings(augment=train.augment, crop_padding=train.crop_padding)
        )
        require(
            not unread,
            "a recipe does its own training, so an optimizer, a loss or train settings have no effect. Remove them.",
        )
        return OwnRecipe(objects.recipe, lambda trained: fit_weights(trained, built.shapes), examples)
    batch_size = min(train.batch_size, math.ceil(members))
    steps = math.ceil(train.epochs * members / batch_size)
    loss = objects.loss or (import_object("train.loss", train.loss, folder) if train.loss else cross_entropy)
    optimizer = objects.optimizer or (
        import_object("train.optimizer", train.optimizer, folder) if ":" in train.optimizer else None
    )
    if optimizer is None:
        optimizer = build_optimizer(train, steps)
    else:
        with located("train"):
            train.refuse_optimizer_keys()
        with blamed_on(
            "the optimizer could not be built", "Give an optax optimizer, or a function of the number of steps."
        ):
            require(
                getattr(optimizer, "__module__", "").partition(".")[0] != "optax" or not callable(optimizer),
                "the optimizer is optax's own function. Call it, as in optax.adam(1e-3).",
            )
            optimizer = optimizer(steps) if callable(optimizer) else optimizer
    return PlainRecipe(built.model, optimizer, loss, augmentation.random, steps, batch_size)
