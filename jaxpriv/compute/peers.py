"""Messages between a run's processes, and the watch that ends them all when one stops or dies.

Messages go through JAX's key-value store. `multihost_utils` cannot serve: its collectives wait where no signal handler
runs, so a process that waits for a peer could neither save on SIGTERM nor learn why that peer stopped.
"""

import itertools
import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import jax

from jaxpriv.errors import InputError, listing, require
from jaxpriv.hosts import DIFFERENT_WORK, Team
from jaxpriv.progress import warn

BAD_INPUT = 2
_STOPPED = 128 + signal.SIGTERM
_SECONDS_BETWEEN_BEATS = 0.25
_MILLISECONDS_PER_WAIT = 500
_RESUME = "Finished work is kept: start all processes again to go on."


def leave_at_once(message: str, code: int) -> NoReturn:
    """Without JAX's shutdown, which would wait for a process that is gone."""
    warn(message)
    sys.stdout.flush()
    os._exit(code)


class _Ending(NamedTuple):
    """Why a process ends. `message` is None if it has finished its work, and `refused` marks bad input."""

    refused: bool
    message: str | None


class Peers:
    """Each process keeps writing its state into `store`, JAX's shared keys and values, and reads the others'.

    The news of a stop or a death becomes a SIGTERM, so that training saves its state as it does when pre-empted.

    Args:
        store: The client of JAX's coordinator.
        index: This process's number.
        count: How many there are.
        timeout: The seconds of silence after which a process counts as dead.
    """

    def __init__(self, store: Any, index: int, count: int, timeout: float) -> None:
        self._store = store
        self._index = index
        self._count = count
        self._timeout = timeout
        self._round = 0
        self._own_ending: _Ending | None = None
        self._endings: dict[int, _Ending] = {}
        self._last_heard = dict.fromkeys(range(count), time.monotonic())
        # The first ending that all must follow.
        self._news: _Ending | None = None
        self._closed = threading.Event()

    def __enter__(self) -> Team:
        # Two threads, since a call to a coordinator that is gone may never return.
        for task in (self._beat, self._watch):
            threading.Thread(target=task, daemon=True).start()
        return Team(self._index, self._count, self._exchange)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        refused = isinstance(error, InputError)
        # A collective that breaks is the first sign of a death, which the watch then names.
        if isinstance(error, jax.errors.JaxRuntimeError | ValueError) and not refused:
            deadline = time.monotonic() + 1.2 * self._timeout
            while not self._news and time.monotonic() < deadline:
                time.sleep(_SECONDS_BETWEEN_BEATS)
        news = self._news
        self._own_ending = news or self._ending_for(error)
        while len(self._endings) < self._count and not self._silent():
            time.sleep(_SECONDS_BETWEEN_BEATS)
        if self._silent():
            if refused:
                leave_at_once(f"error: {error}", BAD_INPUT)
            leave_at_once(self._death_message(), _STOPPED)
        # The others need a moment to read this process's last state.
        time.sleep(2 * _SECONDS_BETWEEN_BEATS)
        self._closed.set()
        if news and error and not refused:
            if news.refused:
                raise InputError(news.message)
            warn(str(news.message))
            sys.exit(_STOPPED)

    def _ending_for(self, error: BaseException | None) -> _Ending:
        if error is None:
            return _Ending(refused=False, message=None)
        if isinstance(error, InputError):
            return _Ending(refused=True, message=f"process {self._index}: {error}")
        cause = "failed" if isinstance(error, Exception) else "was stopped"
        return _Ending(refused=False, message=f"Process {self._index} {cause}. {_RESUME}")

    def _exchange(self, message: bytes) -> list[bytes]:
        self._round += 1
        self._store.key_value_set_bytes(f"jaxpriv/round/{self._round}/{self._index}", message)
        messages = [self._wait_for(index) for index in range(self._count)]
        # All have sent this round's message, so all have read the last one's.
        self._store.key_value_delete(f"jaxpriv/round/{self._round - 1}/{self._index}")
        return messages

    def _wait_for(self, index: int) -> bytes:
        """In short waits, so that a signal gets through."""
        key = f"jaxpriv/round/{self._round}/{index}"
        while True:
            ending = self._endings.get(index)
            with suppress(jax.errors.JaxRuntimeError):
                return self._store.blocking_key_value_get_bytes(key, _MILLISECONDS_PER_WAIT)
            if self._news:  # A step that holds signals back would otherwise wait for ever.
                sys.exit(_STOPPED)
            # A process that has finished its work will never send this message.
            require(not ending or ending.message, DIFFERENT_WORK)
            time.sleep(0.01)

    def _beat(self) -> None:
        """Writes this process's state, and notes every state that has changed."""
        states: dict[int, str] = {}
        for beat in itertools.count():
            with suppress(jax.errors.JaxRuntimeError):
                own_state = json.dumps({"beat": beat, "ending": self._own_ending})
                self._store.key_value_set(f"jaxpriv/state/{self._index}", own_state, allow_overwrite=True)
                for key, state in self._store.key_value_dir_get("jaxpriv/state/"):
                    index = int(key.rpartition("/")[2])
                    if state != states.get(index):
                        states[index] = state
                        self._hear(index, json.loads(state)["ending"])
            if self._closed.wait(_SECONDS_BETWEEN_BEATS):
                return

    def _hear(self, index: int, ending: list[Any] | None) -> None:
        self._last_heard[index] = time.monotonic()
        if ending:
            self._endings[index] = _Ending(*ending)

    def _watch(self) -> None:
        """Waits for bad news, and then stops this process: by a signal, or by force if that is not heeded."""
        while not self._news:
            if self._closed.wait(_SECONDS_BETWEEN_BEATS):
                return
            self._news = self._bad_news()
        if not self._own_ending:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        if not self._closed.wait(self._timeout):  # Some step is stuck in a collective.
            leave_at_once(str(self._news.message), BAD_INPUT if self._news.refused else _STOPPED)

    def _bad_news(self) -> _Ending | None:
        for ending in list(self._endings.values()):
            if ending.message:
                return ending
        return _Ending(refused=False, message=self._death_message()) if self._silent() else None

    def _silent(self) -> list[int]:
        return [index for index, heard in self._last_heard.items() if time.monotonic() - heard > self._timeout]

    def _death_message(self) -> str:
        # Without process 0, which holds the store, not even this one is heard.
        silent = [0] if self._index in self._silent() else self._silent()
        return f"Process {listing(silent)} has not answered for {self._timeout:g} s, and may have died. {_RESUME}"
