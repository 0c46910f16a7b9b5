"""Bounded read-ahead and write-behind on worker threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any


def read_ahead[Item](items: Generator[Item, None, None], depth: int) -> Generator[Item, None, None]:
    """Run a generator on a worker thread.

    Args:
        items: the generator, which must not yield None. It is closed with the result.
        depth: the maximum number of items that are produced before they are requested.

    Yields:
        The items in order. An exception of `items` is raised at its position.
    """
    with closing(items), ThreadPoolExecutor(1) as pool:
        pending = deque(pool.submit(next, items, None) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, items, None))
            yield item


@contextmanager
def write_behind(write: Callable[..., None], depth: int) -> Iterator[Callable[..., None]]:
    """Run calls of `write` in order on a worker thread, until one raises.

    Args:
        write: the function to call.
        depth: the maximum number of pending calls. They complete on exit, also after an interrupt.

    Yields:
        A function that enqueues one call, and raises the exception of an earlier one.
    """
    pending: deque[Future[None]] = deque()

    def write_after(previous: Future[None] | None, *item: Any) -> None:
        if previous:
            previous.result()
        write(*item)

    def submit(*item: Any) -> None:
        pending.append(pool.submit(write_after, pending[-1] if pending else None, *item))
        if len(pending) > depth:
            pending.popleft().result()

    with ThreadPoolExecutor(1) as pool:
        yield submit
    if pending:
        pending[-1].result()
