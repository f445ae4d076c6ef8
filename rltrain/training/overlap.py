"""Learning on a second core while the first simulates."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from rltrain.engine.tracing.tracer import ALONE

Both = Callable[[Callable[[], Any], Callable[[], Any]], tuple[Any, Any]]


@contextmanager
def side_by_side(threaded: bool, meanwhile: Callable[[], bool]) -> Iterator[Both]:
    """A function that runs two independent jobs. Whether the second gets a thread never changes a result.

    If the first ends sooner, `meanwhile` is called for as long as it finds work.
    """
    if not threaded:
        yield lambda first, second: (first(), second())
        return

    def both(first: Callable[[], Any], second: Callable[[], Any]) -> tuple[Any, Any]:
        future = pool.submit(second)
        try:
            with ALONE:  # a trace waits for the env, which shares the process's generators
                result = first()
            while not future.done() and meanwhile():
                pass
        finally:
            future.exception()  # waits
        return result, future.result()

    # The learner needs the GIL for a moment before its kernel starts, and would wait 5 ms for it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(5e-5)
    try:
        with ThreadPoolExecutor(1, "learner") as pool:
            yield both
    finally:
        sys.setswitchinterval(interval)
