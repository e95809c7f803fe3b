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
    """The processes of a run, as one of them sees it.

    Attributes:
        index: This process's number, from 0.
        count: How many there are.
        exchange: Sends a message, waits until all have sent one, and returns them in order.
    """

    index: int
    count: int
    exchange: Callable[[bytes], list[bytes]]


_ALONE = Team(0, 1, lambda message: [message])
# Like JAX's runtime, which carries it, a team belongs to the whole process.
_teams = [_ALONE]


def team() -> Team:
    """The team that this process now works in. By default it is alone."""
    return _teams[-1]


@contextmanager
def working_in(new_team: Team) -> Iterator[None]:
    """Makes `new_team` the current one, within the block."""
    _teams.append(new_team)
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
    received = team().exchange(json.dumps([about, value]).encode())
    topics, values = zip(*map(json.loads, received), strict=True)
    require(all(topic == about for topic in topics), DIFFERENT_WORK)
    return list(values)


def by_the_first(function: Callable[P, T]) -> Callable[P, T]:
    """Only the first process calls `function`. The others wait, and get its result."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        if team().count == 1:
            return function(*arguments, **keywords)
        is_first = team().index == 0
        with alone():
            result = function(*arguments, **keywords) if is_first else None
        return gather(result, function.__name__)[0]

    return call


def require_folder(folder: object) -> None:
    """Refuses a run of several processes that has no folder."""
    require(
        folder is not None or team().count == 1,
        "several processes hand their work over through the run's folder. Give `out`, on storage that all can reach.",
    )
