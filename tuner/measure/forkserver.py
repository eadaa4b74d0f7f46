"""A process that imports torch and Triton once and forks every worker, so a worker costs milliseconds to replace.

`multiprocessing` has a fork server too, but its children import the caller's `__main__`, which runs a script with no
main guard again. This one never touches CUDA, so its children may. It outlives no caller: when the caller's socket
closes, however that happens, it kills the workers and exits.
"""

import contextlib
import gc
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import IO

from tuner.errors import TunerError

_BOOT = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); import tuner.measure.forkserver as f; f.serve()"
_FORK = b"fork"
_LAUNCHES = 3
"""A server that is killed from outside is replaced."""


class ForkServer:
    """The caller's handle. Creating it returns at once; the first `fork` waits for the imports."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._log = capture_file()
        self._launch()

    def _launch(self) -> None:
        self._workers: set[int] = set()
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, json.dumps([os.fspath(entry) for entry in sys.path])],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                env={name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"},
                start_new_session=True,  # Ctrl-C is for the caller alone.
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, channel: int, log: int) -> int:
        """Start a worker that talks on one descriptor and prints to the other. Gives its process id."""
        with self._lock:
            for _ in range(_LAUNCHES):
                if (pid := self._ask(_FORK, [channel, log])) is not None:
                    self._workers.add(pid)
                    return pid
                if self._process.wait() != -signal.SIGKILL or self._log.closed:
                    break
                self._socket.close()
                self._launch()
        raise TunerError(f"the process that starts workers has ended; its last output was: {captured(self._log)}")

    def kill(self, pid: int) -> int:
        """End a worker and all that it started, and wait until it is gone. Gives its exit code."""
        with self._lock:
            code = self._ask(str(pid).encode()) if pid in self._workers else None
            self._workers.discard(pid)
        return -signal.SIGKILL if code is None else code  # Workers die with their server.

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()
        self._socket.close()
        self._log.close()

    def _ask(self, request: bytes, descriptors: Sequence[int] = ()) -> int | None:
        with contextlib.suppress(OSError):
            socket.send_fds(self._socket, [request], descriptors)
            if reply := self._socket.recv(32):
                return int(reply)
        return None


def capture_file() -> IO[bytes]:
    return tempfile.TemporaryFile("a+b", buffering=0)


def captured(log: IO[bytes], limit: int = 32_768) -> str:
    """The end of what a process has printed."""
    if log.closed:
        return ""
    start = max(0, os.fstat(log.fileno()).st_size - limit)
    return os.pread(log.fileno(), limit, start).decode(errors="replace").strip()


def serve() -> None:
    """The server's main function. Its standard input is the socket to the caller."""
    caller = os.getppid()
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.disable()
    _preload()
    gc.freeze()
    gc.enable()
    scratch = tempfile.mkdtemp(prefix="tuner-")
    workers: set[int] = set()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # A process that the caller forked keeps the socket open after the caller's death.
    control.settimeout(1.0)
    try:
        while os.getppid() == caller:
            try:
                request, descriptors, _, _ = socket.recv_fds(control, 32, 2)
            except TimeoutError:
                continue
            if not request:
                break
            if request == _FORK:
                reply = _fork(control, descriptors, scratch)
                workers.add(reply)
            else:
                workers.remove(int(request))
                reply = _reap([int(request)])[0]
            control.send(str(reply).encode())
    finally:
        _reap(list(workers))
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


def _preload() -> None:
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # Only CUDA and ROCm are tuned for, so torch need seek no others.
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(interval_s / 25)  # The hashing thread waits this long for the GIL, twice for each megabyte.
    hashing = import_module("tuner.measure.triton_api").hash_installation_in_background()
    import_module("tuner.measure.compiler")
    import_module("tuner.measure.bench")
    import_module("triton.experimental.gluon.nvidia.hopper")  # Each worker's first launch would import it.
    hashing.join()
    sys.setswitchinterval(interval_s)


def _fork(control: socket.socket, descriptors: list[int], scratch: str) -> int:
    channel, log = descriptors
    pid = os.fork()
    if pid == 0:
        try:
            control.close()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.dup2(log, 1)
            os.dup2(log, 2)
            import_module("tuner.measure.worker").work(channel, scratch)
        finally:
            os._exit(1)
    os.setpgid(pid, pid)  # Its own group, so that a ptxas that it has started dies with it.
    os.close(channel)
    os.close(log)
    return pid


def _reap(pids: list[int]) -> list[int]:
    for pid in pids:
        os.killpg(pid, signal.SIGKILL)
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
