"""Messages between a run's processes, and the watch that ends them all when one stops or dies."""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NoReturn

import jax

from jaxpriv.errors import InputError, listing, require
from jaxpriv.hosts import DIFFERENT_WORK, Team
from jaxpriv.progress import warn

_STOPPED = 128 + signal.SIGTERM
_SECONDS_BETWEEN_BEATS = 0.25
_MILLISECONDS_PER_WAIT = 500
_RESUME = "Finished work is kept: start all processes again to go on."


def leave_at_once(message: str, code: int) -> NoReturn:
    """Without JAX's shutdown, which would wait for a process that is gone."""
    warn(message)
    sys.stdout.flush()
    os._exit(code)


class Peers:
    """Each process keeps writing its state into `store`, JAX's shared keys and values, and reads the others'.

    The news of a stop or a death becomes a SIGTERM, so that training saves its state as it does when pre-empted.
    """

    def __init__(self, store: Any, index: int, count: int, timeout: float) -> None:
        self._store, self._index, self._count, self._timeout = store, index, count, timeout
        self._round = 0
        self._ending: dict[str, Any] | None = None
        self._states: dict[int, dict[str, Any]] = {}
        self._heard = dict.fromkeys(range(count), time.monotonic())
        self._news: dict[str, Any] | None = None
        self._closed = threading.Event()

    def __enter__(self) -> Team:
        # Two threads, since a call to a coordinator that is gone may never return.
        for task in (self._beat, self._watch):
            threading.Thread(target=task, daemon=True).start()
        return Team(self._index, self._count, self._exchange)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # A collective that breaks is the first sign of a death, which the watch then names.
        deadline = time.monotonic() + 1.2 * self._timeout * isinstance(error, jax.errors.JaxRuntimeError | ValueError)
        while not isinstance(error, InputError) and not self._news and time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_BEATS)
        news = self._news
        self._ending = news or self._own_ending(error)
        while not all(self._states.get(each, {}).get("ending") for each in self._heard) and not self._silent():
            time.sleep(_SECONDS_BETWEEN_BEATS)
        if self._silent():
            leave_at_once(*((f"error: {error}", 2) if isinstance(error, InputError) else (self._loss(), _STOPPED)))
        # The others need a moment to read this process's last state.
        time.sleep(2 * _SECONDS_BETWEEN_BEATS)
        self._closed.set()
        if news and error and not isinstance(error, InputError):
            if news["refused"]:
                raise InputError(news["message"])
            warn(news["message"])
            sys.exit(_STOPPED)

    def _own_ending(self, error: BaseException | None) -> dict[str, Any]:
        if isinstance(error, InputError):
            return {"refused": True, "message": f"process {self._index}: {error}"}
        cause = "failed" if isinstance(error, Exception) else "was stopped"
        return {"refused": False, "message": error and f"Process {self._index} {cause}. {_RESUME}"}

    def _exchange(self, message: bytes) -> list[bytes]:
        self._round += 1
        self._store.key_value_set_bytes(f"jaxpriv/round/{self._round}/{self._index}", message)
        found = [self._wait_for(each) for each in range(self._count)]
        # All have sent this round's message, so all have read the last one's.
        self._store.key_value_delete(f"jaxpriv/round/{self._round - 1}/{self._index}")
        return found

    def _wait_for(self, index: int) -> bytes:
        """In short waits, so that a signal gets through."""
        key = f"jaxpriv/round/{self._round}/{index}"
        while True:
            ending = self._states.get(index, {}).get("ending")
            with suppress(jax.errors.JaxRuntimeError):
                return self._store.blocking_key_value_get_bytes(key, _MILLISECONDS_PER_WAIT)
            if self._news:  # A step that holds signals back would otherwise wait for ever.
                sys.exit(_STOPPED)
            require(not ending or ending["message"], DIFFERENT_WORK)
            time.sleep(0.01)

    def _beat(self) -> None:
        beats = 0
        while not self._closed.is_set():
            with suppress(jax.errors.JaxRuntimeError):
                own = json.dumps({"beat": (beats := beats + 1), "ending": self._ending})
                self._store.key_value_set(f"jaxpriv/state/{self._index}", own, allow_overwrite=True)
                for key, text in self._store.key_value_dir_get("jaxpriv/state/"):
                    if (state := json.loads(text)) != self._states.get(index := int(key.rpartition("/")[2])):
                        self._states[index], self._heard[index] = state, time.monotonic()
            self._closed.wait(_SECONDS_BETWEEN_BEATS)

    def _watch(self) -> None:
        while not self._news and not self._closed.wait(_SECONDS_BETWEEN_BEATS):
            endings = [state["ending"] for state in list(self._states.values()) if state["ending"]]
            lost = {"refused": False, "message": self._loss()} if self._silent() else None
            self._news = next((each for each in endings if each["message"]), lost)
        if self._news and not self._ending:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        if self._news and not self._closed.wait(self._timeout):  # Some step is stuck in a collective.
            leave_at_once(self._news["message"], 2 if self._news["refused"] else _STOPPED)

    def _silent(self) -> list[int]:
        return [index for index, heard in self._heard.items() if time.monotonic() - heard > self._timeout]

    def _loss(self) -> str:
        # Without process 0, which holds the store, not even this one is heard.
        silent = [0] if self._index in self._silent() else self._silent()
        return f"Process {listing(silent)} has not answered for {self._timeout:g} s, and may have died. {_RESUME}"
