"""Workers on a Ray cluster: an actor for each GPU, or for each node where the cluster has no GPU."""

from __future__ import annotations

import functools
import itertools
import logging
import socket
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlsplit

import tuner
from tuner.errors import TunerError
from tuner.measure.quota import MOST_COMPILERS
from tuner.measure.sources import sources_of
from tuner.measure.worker import SETUP_TIMEOUT_S, GiveUp, Lost
from tuner.op import Op

try:
    import ray
    from ray.exceptions import GetTimeoutError, RayError, RayTaskError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from tuner.measure.node import Host, Slot
except ModuleNotFoundError as error:
    raise TunerError(f"a sweep on a cluster needs Ray ({error}); run `pip install 'tile-tuner[ray]'`") from None

_CONNECT_S = 5.0
_FIRST_SITE_S = 120.0
_OTHER_SITES_S = 20.0
"""After the first actor is up. One that takes longer is waiting for a GPU that another job holds."""
_RESTART_S = 60.0
_KEPT_SUBJECTS = 256

_log = logging.getLogger("tuner")
_tickets = itertools.count()


class Cluster:
    """Holds a cluster's free GPUs for the length of a `with` block. `ops` are all that will be swept in it."""

    def __init__(self, address: str, ops: Iterable[Op]) -> None:
        self._address, self._sources = address, sources_of(ops)
        self.sites: list[Site] = []
        self._subjects: dict[int, tuple[object, Any]] = {}
        self._turn = threading.Lock()
        self._is_ours = False

    def __enter__(self) -> Self:
        try:
            self._connect()
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        if closing := [site.actor.close.remote() for site in self.sites if not site.is_gone]:
            ray.wait(closing, num_returns=len(closing), timeout=_CONNECT_S)
        for site in self.sites:
            ray.kill(site.actor)
        self.sites.clear()
        self._subjects.clear()
        if self._is_ours:
            ray.shutdown()

    def stored(self, subject: tuple[str, Any]) -> list[Any]:
        """References to the subject and to the user's files, in Ray's object store."""
        with self._turn:
            entry = self._subjects.pop(id(subject), None) or (subject, ray.put(subject))
            self._subjects[id(subject)] = entry
            if len(self._subjects) > _KEPT_SUBJECTS:
                del self._subjects[next(iter(self._subjects))]
        return [entry[1], self._stored_sources]

    def _connect(self) -> None:
        try:
            if self._address != "auto":
                _knock(self._address)
            if not ray.is_initialized():
                ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False)
                self._is_ours = True
        except (OSError, ValueError, RuntimeError, RayError) as error:
            raise TunerError(
                f"cannot join a Ray cluster at {self._address!r}: {str(error).strip().partition(chr(10))[0]}. Give "
                "HOST:PORT as `ray start --head` prints it, or auto on a machine of the cluster."
            ) from None

    def _start(self) -> None:
        self._stored_sources = ray.put(self._sources)
        nodes = [node for node in ray.nodes() if node["Alive"]]
        has_gpus = any(node["Resources"].get("GPU", 0) >= 1 for node in nodes)
        for node in nodes:
            resources = node["Resources"]
            count = int(resources.get("GPU", 0)) if has_gpus else int(resources.get("CPU", 0) > 0)
            self.sites += [Site(self, node, number, count, has_gpus) for number in range(count)]
        if not self.sites:
            raise TunerError(f"no node of the cluster at {self._address} has a GPU or a CPU")
        greetings = {site.actor.greet.remote(): site for site in self.sites}
        ray.wait(list(greetings), timeout=_FIRST_SITE_S)
        ray.wait(list(greetings), num_returns=len(greetings), timeout=_OTHER_SITES_S)
        problems = [problem for greeting, site in greetings.items() if (problem := site.admit(greeting))]
        if len(problems) == len(self.sites):
            raise TunerError(f"no node of the cluster at {self._address} can be used: {problems[0]}")
        for problem in dict.fromkeys(problems):
            _log.warning("A worker is left out: %s.", problem)


def _knock(address: str) -> None:
    """Ray itself would try a wrong address for minutes, and take "local" as the order to start a cluster."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if not parts.hostname or not parts.port:
        raise ValueError("it has no port")
    socket.create_connection((parts.hostname, parts.port), _CONNECT_S).close()


class Site:
    """One actor, with one GPU and its share of the node's cores. Ray restarts it for as long as the node lives."""

    def __init__(self, cluster: Cluster, node: Any, number: int, among: int, has_gpu: bool) -> None:
        self.cluster, self.node, self.name = cluster, node["NodeID"], f"{node['NodeID'][:6]}-{number}"
        self.is_gone = self.is_in_doubt = False
        self._host, self._cores, self._among = node["NodeManagerAddress"], node["Resources"].get("CPU", 0), among
        self.actor: Any = (
            _host_class()
            .options(num_gpus=int(has_gpu), scheduling_strategy=NodeAffinitySchedulingStrategy(self.node, soft=False))
            .remote()
        )
        self.gpu, self.cpu = RemoteWorker(self, ("gpu", 0)), RemoteWorker(self, ("cpu", 0))
        self.compilers: list[RemoteWorker] = []

    def admit(self, greeting: Any) -> str | None:
        """Why it cannot be used, if so."""
        try:
            version, room = ray.get(greeting, timeout=0.1)
            problem = None if version == tuner.__version__ else f"has tile-tuner {version}, not {tuner.__version__}"
        except GetTimeoutError:
            problem = "has no GPU free"
        except RayError as error:
            problem = f"cannot start tile-tuner, which every node needs ({str(error).strip().splitlines()[-1]})"
        if problem:
            self._drop()
            return f"{self._host} {problem}"
        count = max(1, int(min(room, self._cores)) // self._among)
        self.compilers = [RemoteWorker(self, ("compiler", number)) for number in range(count)]
        return None

    def get(self, reference: Any) -> Any:
        """A call's result. If the actor is lost, this first waits to see whether it comes back."""
        try:
            return ray.get(reference)
        except RayError as error:
            if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                raise TunerError(f"a worker on {self._host} failed: {error.cause}") from None
        for site in self.cluster.sites:
            site.is_in_doubt = True
        self.answers()
        raise Lost("node_lost", None, detail="each node that it was tried on lost its Ray worker")

    def answers(self) -> bool:
        """Nodes often fail together. So after any loss each is asked, lest a config be blamed for one long dead."""
        if self.is_in_doubt and not self.is_gone:
            try:
                ray.get(self.actor.greet.options(max_task_retries=-1).remote(), timeout=_RESTART_S)
                self.is_in_doubt = False
            except RayError:
                if not self.is_gone:
                    self._drop()
                    _log.warning("A worker on %s is lost, and its work goes to the others.", self._host)
        return not self.is_gone

    def _drop(self) -> None:
        self.is_gone = True
        ray.kill(self.actor)


@functools.cache
def _host_class() -> Any:
    # Cores are not reserved: an actor that waited for them would leave its GPU idle, and compiles run at low priority.
    remote: Any = ray.remote
    return remote(num_cpus=0, max_restarts=-1, max_task_retries=0, max_concurrency=4 * MOST_COMPILERS)(Host)


class RemoteWorker:
    """A `Worker` in an actor. Deadlines are kept there, so a hang costs the worker and not the actor."""

    def __init__(self, site: Site, slot: Slot) -> None:
        self._site, self._slot = site, slot
        self._ticket: int | None = None
        self._cancelled = False

    @property
    def node(self) -> str:
        return str(self._site.node)

    @property
    def is_gone(self) -> bool:
        return self._site.is_gone

    def call(
        self,
        subject: tuple[str, Any],
        method: str,
        *args: Any,
        timeout: float = SETUP_TIMEOUT_S,
        give_up: GiveUp | None = None,
    ) -> Any:
        site = self._site
        self._ticket = ticket = next(_tickets)
        try:
            if self._cancelled:
                raise Lost("cancelled", None)
            if not site.answers():
                raise Lost("node_lost", None, in_setup=True, detail="its node has left the cluster")
            stored = site.cluster.stored(subject)
            result, error = site.get(
                site.actor.call.remote(self._slot, ticket, stored, (method, *args), timeout, give_up)
            )
        finally:
            self._ticket = None
        if error is not None:
            raise error
        return result

    def cancel(self) -> None:
        self._cancelled = True
        if (ticket := self._ticket) is not None:
            self._site.actor.cancel.remote(ticket)

    def resume(self) -> None:
        self._cancelled = False

    def stop(self) -> None:
        self._tell(self._site.actor.stop.remote(self._slot))

    def keep_spare(self, device: str) -> None:
        self._tell(self._site.actor.keep_spare.remote(self._slot, device))

    def fetch(self, source: RemoteWorker, keys: Sequence[str]) -> None:
        if keys and source.node != self.node and not source.is_gone:
            self._tell(self._site.actor.write_cache.remote([source._site.actor.read_cache.remote(keys)]))

    def _tell(self, reference: Any) -> None:
        with suppress(Lost):  # The next call meets the loss again.
            self._site.get(reference)
