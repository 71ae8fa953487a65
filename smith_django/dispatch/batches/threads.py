"""The threads that talk to vendors, so that a sweep never does. They exist only while something is due."""

import logging
import math
import threading
import time

from smith_django.dispatch.batches import claims, tending
from smith_django.forks import after_fork
from smith_django.store import commit, pool

logger = logging.getLogger("smith_django")

#: How many batches one process attends to at once.
MAX_THREADS = 8

_threads: set[threading.Thread] = set()
after_fork(_threads.clear)


def stir() -> None:
    """Start on whatever is due, and return at once."""
    if len(_threads) >= MAX_THREADS or not commit.persist(claims.any_due, patience=0):
        return
    if pool.solo():
        while job := claims.take():
            tending.tend(job)
    else:
        _threads.add(thread := threading.Thread(target=_work, name="smith-batch", daemon=True))
        thread.start()


def busy() -> bool:
    return bool(_threads)


def wait(seconds: float = math.inf) -> None:
    """Let the threads finish. A process that leaves sooner loses nothing but time."""
    deadline = time.monotonic() + seconds
    while _threads and time.monotonic() < deadline:
        time.sleep(0.01)


def _work() -> None:
    try:
        with pool.engine_thread():
            while job := claims.take():
                with job.kept():
                    stir()  # so that a slow vendor delays no other batch
                    tending.tend(job)
    except Exception:
        logger.exception("A batch could not be attended to, and will be taken up again.")
    finally:
        _threads.discard(threading.current_thread())
