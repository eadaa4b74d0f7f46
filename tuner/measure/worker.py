"""One replaceable child process that holds an object and runs its methods under a deadline."""

from __future__ import annotations

import contextlib
import ctypes
import logging
import os
import re
import resource
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any, Literal

from tuner.errors import TunerError
from tuner.measure.forkserver import ForkServer, capture_file, captured
from tuner.measure.origins import local_modules

Role = Literal["compiler", "gpu", "cpu"]
How = Literal["died", "timeout", "cancelled", "gave_up", "node_lost"]
GiveUp = Callable[[Any, float], bool]

SETUP_TIMEOUT_S = 1800.0
"""For what is no config's doing: importing the user's modules, making inputs, running the reference."""

ATTEMPTS = 3
"""A call whose worker is killed from outside is made again, until that has happened this often at one stage."""

SPARES = 2

_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM)
_MOST_CALLS = {"compiler": 250, "gpu": 1000, "cpu": 1000}
"""Triton keeps every kernel that it has compiled or loaded, so a worker is replaced after this many calls."""
_POLL_S = 0.05
_timeline = logging.getLogger("tuner.timeline")
_PR_SET_PDEATHSIG = 1
_HIDE_GPUS = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}


@dataclass
class Lost(Exception):
    """The worker is gone. The next call starts another."""

    how: How
    stage: Any
    """What it last passed to `notify`."""
    in_setup: bool = False
    detail: str = ""
    was_killed: bool = False
    """By someone else, such as the kernel when memory runs out."""


@dataclass(frozen=True)
class Setting:
    """What a worker inherits from its caller."""

    environ: Mapping[str, str]
    path: tuple[str, ...]
    directory: str

    @classmethod
    def current(cls) -> Setting:
        return cls(dict(os.environ), tuple(sys.path), os.getcwd())  # noqa: PTH109


class Worker:
    """The caller's handle. The process starts at the first call, and again after each loss."""

    node = ""
    is_gone = False

    def __init__(self, server: ForkServer, role: Role, setting: Setting) -> None:
        self._server, self._role, self._setting = server, role, setting
        self.turn = threading.RLock()
        self._log = capture_file()
        self._socket: socket.socket | None = None
        self._channel: Connection | None = None
        self._pid = self._calls = 0
        self._spares: list[tuple[int, socket.socket]] = []
        self._subject: tuple[str, Any] | None = None
        self._cancelled = self._hung_up = False

    def call(
        self,
        subject: tuple[str, Any],
        method: str,
        *args: Any,
        timeout: float = SETUP_TIMEOUT_S,
        give_up: GiveUp | None = None,
    ) -> Any:
        """Run a method of the object that `subject`, a "module:class" and its one argument, makes in the worker.

        The object lasts until a call has another subject. Each `notify` in the worker starts `timeout` anew.
        `give_up` is asked, now and then, with the stage and its seconds so far.
        """
        with self.turn:
            if self._hung_up or self._calls >= _MOST_CALLS[self._role]:
                self.stop()
            kills = Counter[Any]()
            while True:
                try:
                    if self._channel is None:
                        self._start()
                    self._calls += 1
                    if self._subject is not subject:
                        self._subject = None
                        self._exchange(("open", subject), SETUP_TIMEOUT_S)
                        self._subject = subject
                    return self._exchange(("call", (method, args)), timeout, give_up)
                except Lost as lost:
                    kills[lost.stage] += 1
                    if not lost.was_killed or kills[lost.stage] == ATTEMPTS:
                        raise

    def keep_spare(self, device: str) -> None:
        """Start this worker's successors now, each with a CUDA context: where one config crashes, others will."""
        with self.turn:
            while len(self._spares) < SPARES:
                self._spares.append(self._fork(device))

    def fetch(self, source: object, keys: Sequence[str]) -> None:
        """The workers of one machine share their compile cache, so there is nothing to fetch."""

    def cancel(self) -> None:
        """From another thread: end the call in flight, and refuse calls until `resume`."""
        self._cancelled = True
        if self.turn.acquire(blocking=False):
            self.turn.release()
        elif (ours := self._socket) is not None:
            self._hung_up = True  # The call may have its result already, and leave this for the next to find.
            with contextlib.suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)

    def resume(self) -> None:
        self._cancelled = False

    def release(self) -> None:
        """Drop the object and its memory. A worker that has imported the user's files ends, as those may change."""
        with self.turn, contextlib.suppress(Lost):
            self._subject = None
            while self._spares:
                pid, spare = self._spares.pop()
                spare.close()
                self._server.kill(pid)
            if self._channel is not None and self._exchange(("release", None), 30.0):
                self.stop()

    def stop(self) -> int:
        """End the process, and wait until it and its work on the GPU are gone."""
        with self.turn:
            self._hung_up = False
            if self._channel is None or self._socket is None:
                return 0
            self._channel.close()
            self._socket.close()
            self._channel = self._socket = self._subject = None
            self._calls = 0
            return self._server.kill(self._pid)

    def _start(self) -> None:
        if self._cancelled:
            raise Lost("cancelled", None)
        self._pid, self._socket = self._spares.pop(0) if self._spares else self._fork(None)
        self._channel = Connection(os.dup(self._socket.fileno()))

    def _fork(self, device: str | None) -> tuple[int, socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            pid = self._server.fork(theirs.fileno(), self._log.fileno())
        # If it is dead already, the first exchange finds that out.
        with contextlib.suppress(OSError), Connection(os.dup(ours.fileno())) as channel:
            channel.send((self._role, self._setting, device))
        return pid, ours

    def _exchange(self, request: tuple[str, Any], timeout: float, give_up: GiveUp | None = None) -> Any:
        assert self._channel is not None
        if self._cancelled:
            raise Lost("cancelled", None)
        stage, in_setup = None, request[0] == "open"
        how: How = "timeout"
        began = since = time.monotonic()
        self._log.truncate(0)
        try:
            self._channel.send(request)
            while (elapsed_s := time.monotonic() - since) < (SETUP_TIMEOUT_S if in_setup else timeout):
                if not self._channel.poll(_POLL_S):
                    if give_up is not None and give_up(stage, elapsed_s):
                        how = "gave_up"
                        break
                    continue
                since = time.monotonic()
                kind, value = self._channel.recv()
                if kind == "result":
                    return value
                if kind == "error":
                    raise value
                stage, in_setup = value
        except (EOFError, OSError):
            code = self.stop()
            if self._cancelled:
                raise Lost("cancelled", stage, in_setup) from None
            raise Lost("died", stage, in_setup, self._death(code), code in _FROM_OUTSIDE) from None
        except KeyboardInterrupt:
            self.stop()  # Its answer would reach the next call.
            raise
        finally:
            doing = request[1][0] if request[0] == "call" else request[0]
            _timeline.debug("%s %s from %.3f to %.3f", self._role, doing, began, time.monotonic())
        self.stop()
        raise Lost(how, stage, in_setup)

    def _death(self, code: int) -> str:
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        return ": ".join(filter(None, (f"the process {how}", telling_line(captured(self._log)))))


def telling_line(output: str) -> str:
    """The line of a compiler's output that is most likely to say what went wrong."""
    found = re.search(r"^.*(error:|Assertion|LLVM ERROR|fatal\b).*$", output, re.MULTILINE)
    return (found[0] if found else "".join(output.splitlines()[-1:])).strip()[:300]


_caller: Connection | None = None


def notify(stage: Any, *, is_setup: bool = False) -> None:
    """In a worker: tell the caller what starts now, so that a death or a hang is blamed on it."""
    if _caller is not None:
        _caller.send(("stage", (stage, is_setup)))


def printed() -> str:
    """In a worker: what it has printed during this call, C++ included."""
    with open(2, "rb", closefd=False) as log:
        return captured(log)


def work(descriptor: int, scratch: str) -> None:
    """A worker's main function."""
    global _caller
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(descriptor, False)
    _caller = Connection(descriptor)
    role, setting, device = _caller.recv()
    _enter(role, setting, scratch)
    if device is not None:
        resolve_name("tuner.measure.machine:waking")(device)
    inherited = set(local_modules())
    held: Any = None
    while True:
        kind, value = _caller.recv()
        try:
            result = None
            if kind == "call":
                result = getattr(held, value[0])(*value[1])
            else:
                held, previous = None, held
                if previous is not None:
                    previous.close()
                if kind == "open":
                    held = resolve_name(value[0])(value[1])
                else:
                    result = set(local_modules()) != inherited
            _caller.send(("result", result))
        except TunerError as error:
            _caller.send(("error", TunerError(str(error))))
        except Exception:
            _caller.send(("error", RuntimeError(f"a worker failed:\n{traceback.format_exc()}")))


def _enter(role: Role, setting: Setting, scratch: str) -> None:
    os.environ.clear()
    os.environ.update(setting.environ)
    os.environ.pop("TRITON_INTERPRET", None)
    sys.path[:] = setting.path
    os.chdir(setting.directory)
    if role != "gpu":
        os.environ.update(_HIDE_GPUS)
    if role == "compiler":
        os.nice(5)  # Launches must not wait for a core.
        tempfile.tempdir = scratch  # A compile that fails or is killed leaves its files behind.
    if role == "cpu":
        resolve_name("tuner.measure.triton_api:restart_as_interpreter")()
