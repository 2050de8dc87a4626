"""Reaching a cluster, or starting one on this machine."""

import contextlib
import logging
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import resource_tracker

from onlinectr.errors import OnlinectrError, UsageError
from onlinectr.logs.sources.logs import Log
from onlinectr.native.cache import PACKAGE, source_digest
from onlinectr.support.cores import usable_cores

try:
    from distributed import Client, KilledWorker, LocalCluster
    from distributed.client import FutureCancelledError
    from distributed.comm import CommClosedError
except ImportError:
    raise UsageError("--cluster needs Dask: install onlinectr[cluster]") from None

CONNECT_SECONDS, WORKER_SECONDS = 3, 20


def shared(logs: Iterable[Log]) -> list[Log]:
    """The logs, each of which a worker must be able to open."""
    files = []
    for log in logs:
        if not log.rereadable:
            raise UsageError(f"--cluster needs files or URLs that its workers can open, and {log.name} is neither")
        files.append(log)
    return files


@contextlib.contextmanager
def connect(address: str) -> Iterator[Client]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")  # a scattered model would die with its worker
        try:
            target = stack.enter_context(scheduler(address))
            client = stack.enter_context(Client(target, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise OnlinectrError(f"can't reach the cluster at {address}: {error}") from None
        try:
            check_scheduler(client, address)
            check_workers(client, address)
            yield client
        except (KilledWorker, FutureCancelledError, CommClosedError) as error:
            raise OnlinectrError(f"the cluster at {address} failed: {error}") from None


@contextlib.contextmanager
def scheduler(address: str) -> Iterator[str]:
    """The scheduler's address. A local cluster is started once, and serves every pass of the run."""
    if address != "local":
        yield address
        return
    try:
        cluster = local_cluster()
    except RuntimeError as error:
        raise OnlinectrError(
            f"the local cluster didn't start ({error}). Its workers import the main script, so a script must keep "
            "its work under `if __name__ == '__main__':`"
        ) from None
    with cluster:
        yield cluster.scheduler_address


def local_cluster() -> LocalCluster:
    """A process for each core, with every socket on loopback.

    A terminal sends Ctrl-C to the workers too, and each would print a traceback. So they descend from a thread that
    blocks it, and end when this process does.
    """
    sys.warnoptions.append("ignore:resource_tracker")  # it would remark on what it tidies up after an abrupt end
    resource_tracker.ensure_running()  # which unblocks the signal on whichever thread starts it
    starter = ThreadPoolExecutor(1, initializer=signal.pthread_sigmask, initargs=(signal.SIG_BLOCK, [signal.SIGINT]))
    return starter.submit(
        LocalCluster,
        n_workers=max(usable_cores(), 2),
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    ).result()


def check_scheduler(client: Client, address: str) -> None:
    """The scheduler unpickles each task, so it needs the package too."""
    with contextlib.suppress(ImportError, AttributeError):
        if client.run_on_scheduler(release) == release():
            return
    raise OnlinectrError(f"the scheduler at {address} lacks this very version of onlinectr; install it there")


def check_workers(client: Client, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        raise OnlinectrError(f"the cluster at {address} has no worker") from None
    ours = release()
    for worker, theirs in client.run(release, on_error="return").items():
        if theirs != ours and not isinstance(theirs, OSError):  # Dask itself copes with a worker that has gone
            raise OnlinectrError(f"the worker {worker} lacks this very version of onlinectr; install it there")


def release() -> list[bytes]:
    return [source_digest(path) for path in sorted(PACKAGE.rglob("*.py"))]
