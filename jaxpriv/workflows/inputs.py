"""The parts of an audit, each from an object in memory if there is one, and otherwise from the config."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import optax
from etils import epath

from jaxpriv.config.audit import AuditConfig, parse_audit_config
from jaxpriv.config.document import apply_overrides, read_document
from jaxpriv.config.imports import import_object
from jaxpriv.core.model import PyTree, Weights
from jaxpriv.core.recipe import Recipe
from jaxpriv.data.examples import Examples
from jaxpriv.data.lists import member_mask, read_list
from jaxpriv.data.sources import load_examples
from jaxpriv.errors import InputError, blamed_on, listing, located, require
from jaxpriv.models.catalog import ARCHITECTURES, BuiltModel, ModelSource, build_model
from jaxpriv.shadows.supplied import fit_weights, read_checkpoint
from jaxpriv.storage import PathLike, as_path
from jaxpriv.training import augment
from jaxpriv.training.augment import Augment, Augmentation
from jaxpriv.training.own import OwnRecipe, TrainFunction
from jaxpriv.training.plain import Loss, PlainRecipe, cross_entropy
from jaxpriv.training.settings import TrainSettings, build_optimizer

Config: TypeAlias = PathLike | Mapping[str, Any] | None
Data: TypeAlias = tuple[Any, Any] | Mapping[str, Any]
Optimizer: TypeAlias = optax.GradientTransformation | Callable[[int], optax.GradientTransformation]

_CROP_PADDING = 4


@dataclass(frozen=True)
class Objects:
    """What a caller gives in memory. `jaxpriv.audit` describes each."""

    data: Data | None = None
    model: ModelSource | None = None
    optimizer: Optimizer | None = None
    loss: Loss | None = None
    augment: Augment | None = None
    recipe: TrainFunction | None = None
    target: PyTree = None
    members: Any = None


@dataclass(frozen=True)
class Inputs:
    """`folder` is where the config's relative paths start."""

    config: AuditConfig
    folder: epath.Path
    objects: Objects

    def examples(self) -> Examples:
        data = self.objects.data
        if data is not None and not isinstance(data, Mapping):
            require(
                isinstance(data, tuple | list) and len(data) == 2,
                "data must be (x, y), or a mapping with those keys. Name a file in the config's data.source.",
            )
            data = {"x": data[0], "y": data[1]}
        return load_examples(self.config.data, self.folder, data)

    def model(self, examples: Examples) -> BuiltModel:
        settings = self.config.model
        if self.objects.model is not None:
            return build_model(self.objects.model, examples)
        if settings.factory:
            return build_model(import_object("model.factory", settings.factory, self.folder), examples)
        if settings.name is None:
            raise InputError(f"there is no model. Set model.name to one of {listing(ARCHITECTURES)}, or model.factory.")
        network = ARCHITECTURES[settings.name].Network
        return build_model(lambda num_classes: network(settings.options, num_classes), examples)

    def target_members(self, examples: Examples) -> np.ndarray | None:
        """[N] booleans, or None if no target is supplied."""
        settings, given = self.config.target, self.objects
        require(
            (given.target is None and not settings.checkpoint) == (given.members is None and not settings.members),
            "a target needs both target.checkpoint and target.members. Add the other.",
        )
        if given.members is not None and not isinstance(given.members, str | os.PathLike):
            with located("members"):
                members = list(given.members) if isinstance(given.members, set) else given.members
                return member_mask(np.asarray(members), examples.ids)
        if given.members is None and not settings.members:
            return None
        with located(path := self._path(given.members, settings.members)):
            return member_mask(read_list(path, "id"), examples.ids)

    def target_weights(self, shapes: Weights) -> Weights:
        if not isinstance(self.objects.target, str | os.PathLike | None):
            with located("target"):
                return fit_weights(self.objects.target, shapes)
        with located(path := self._path(self.objects.target, self.config.target.checkpoint)):
            return fit_weights(read_checkpoint(path), shapes)

    def augmentation(self) -> Augmentation:
        train = self.config.train
        if own := self._own("augment"):
            return augment.own(own)
        names, padding = train.built_in_augmentations, train.crop_padding or _CROP_PADDING
        return augment.built_in(crop="crop" in names, mirror="mirror" in names, padding=padding)

    def recipe(self, built: BuiltModel, examples: Examples, random_augment: Augment, members: float) -> Recipe:
        """`members` is the mean size of a model's training set, which gives every model the same steps."""
        train, given = self.config.train, self.objects
        if given.recipe is not None:
            only_queries = TrainSettings(augment=train.augment, crop_padding=train.crop_padding)
            require(
                train == only_queries and given.optimizer is None and given.loss is None,
                "a recipe does its own training, so optimizer, loss and train settings have no effect. Remove them.",
            )
            return OwnRecipe(given.recipe, lambda trained: fit_weights(trained, built.shapes), examples)
        batch_size = min(train.batch_size, math.ceil(members))
        steps = math.ceil(train.epochs * members / batch_size)
        loss = self._own("loss") or cross_entropy
        return PlainRecipe(built.model, self._optimizer(steps), loss, random_augment, steps, batch_size)

    def _path(self, given: PathLike | None, configured: str | None) -> epath.Path:
        return self.folder / as_path(str(configured)) if given is None else as_path(given)

    def _optimizer(self, steps: int) -> optax.GradientTransformation:
        own = self._own("optimizer")
        if own is None:
            return build_optimizer(self.config.train, steps)
        with located("train"):
            self.config.train.refuse_optimizer_keys()
        if not callable(own):
            return own
        # Called with the steps, it would take them for its learning rate.
        require(
            not getattr(own, "__module__", "").startswith("optax."),
            "the optimizer is not built. Call it, as in optax.adam(1e-3).",
        )
        with blamed_on("the optimizer could not be built", "Give an optimizer, or a function of the number of steps."):
            return own(steps)

    def _own(self, key: str) -> Any:
        """The user's own optimizer, loss or augmentation, if there is one."""
        if (given := getattr(self.objects, key)) is not None:
            return given
        named = getattr(self.config.train, key)
        return import_object(f"train.{key}", named, self.folder) if isinstance(named, str) and ":" in named else None


def load_inputs(source: Config, overrides: Mapping[str, Any] | None, objects: Objects) -> Inputs:
    if source is None or isinstance(source, Mapping):
        return Inputs(parse_audit_config(apply_overrides(source or {}, overrides or {})), epath.Path("."), objects)
    path = as_path(source)
    document = read_document(path)
    with located(f"{path} (with --set)" if overrides else path):
        return Inputs(parse_audit_config(apply_overrides(document, overrides or {})), path.parent, objects)
