"""Buffers between two threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterator


class LatestSlot[T]:
    """Holds only the newest item. An unread item is overwritten, so a slow consumer never lags.

    Args:
        on_available: Called on the producer's thread when an item becomes available, and not again until one is taken.
    """

    def __init__(self, on_available: Callable[[], None] = lambda: None) -> None:
        self._on_available = on_available
        self._condition = threading.Condition()
        self._item: T | None = None
        self._is_unread = False
        self._is_closed = False

    def put(self, item: T) -> None:
        """Replace the current item with `item`."""
        with self._condition:
            should_notify = not (self._is_unread or self._is_closed)
            self._item, self._is_unread = item, True
            self._condition.notify()
        if should_notify:
            self._on_available()

    def repeat_item(self) -> None:
        """Make the newest item available again."""
        with self._condition:
            if self._item is not None:
                self.put(self._item)

    def take(self, timeout: float | None = None) -> T | None:
        """Return the next unread item, or None after `timeout` seconds or if the slot is closed and empty."""
        with self._condition:
            self._condition.wait_for(lambda: self._is_unread or self._is_closed, timeout)
            is_unread, self._is_unread = self._is_unread, False
            return self._item if is_unread else None

    def close(self) -> None:
        """Unblock the consumer. It still receives an unread item."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def __iter__(self) -> Iterator[T]:
        while (item := self.take()) is not None:
            yield item


class BlockingSlot[T](LatestSlot[T]):
    """Loses no item: `put` blocks while `capacity` items are unread, until the slot is closed."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._items: deque[T] = deque()
        self._capacity = capacity

    def put(self, item: T) -> None:
        with self._condition:
            self._condition.wait_for(lambda: len(self._items) < self._capacity or self._is_closed)
            self._items.append(item)
            self._condition.notify_all()

    def take(self, timeout: float | None = None) -> T | None:
        with self._condition:
            self._condition.wait_for(lambda: self._items or self._is_closed, timeout)
            self._condition.notify_all()
            return self._items.popleft() if self._items else None
