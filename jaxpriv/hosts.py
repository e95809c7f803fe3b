"""The processes of one run. Each goes through the same steps, and only the first writes what they have in common."""

import functools
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from jaxpriv.errors import require

P = ParamSpec("P")
T = TypeVar("T")

DIFFERENT_WORK = "the processes were given different work. Start each with the same command, config and files."


@dataclass(frozen=True)
class Team:
    """`exchange` gives every process's message, in order, once all have sent one."""

    index: int
    count: int
    exchange: Callable[[bytes], list[bytes]]


_ALONE = Team(0, 1, lambda message: [message])
# Like JAX's runtime, which carries it, a team belongs to the whole process.
_teams = [_ALONE]


def team() -> Team:
    return _teams[-1]


@contextmanager
def working_in(own: Team) -> Iterator[None]:
    _teams.append(own)
    try:
        yield
    finally:
        _teams.pop()


def alone() -> AbstractContextManager[None]:
    """For work that the other processes take no part in."""
    return working_in(_ALONE)


def gather(value: Any, about: str) -> list[Any]:
    """Every process's `value`, by way of JSON. Processes that are not `about` the same thing are refused."""
    if team().count == 1:
        return [value]
    messages = [json.loads(each) for each in team().exchange(json.dumps([about, value]).encode())]
    require(all(own == about for own, _ in messages), DIFFERENT_WORK)
    return [own for _, own in messages]


def by_the_first(function: Callable[P, T]) -> Callable[P, T]:
    """Only the first process calls `function`. The others wait, and get its result."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        if team().count == 1:
            return function(*arguments, **keywords)
        first = team().index == 0
        with alone():
            result = function(*arguments, **keywords) if first else None
        return gather(result, function.__name__)[0]

    return call


def require_folder(folder: object) -> None:
    require(
        folder is not None or team().count == 1,
        "several processes hand their work over through the run's folder. Give `out`, on storage that all can reach.",
    )
