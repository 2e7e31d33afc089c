"""A thread-safe cache of stage results."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from threading import Condition
from typing import Any
from weakref import WeakSet

from cachetools import TTLCache, cached

RETENTION_MINUTES = 60  # of all data derived from an image, in memory and on a server's disk

_all_caches: "WeakSet[ThreadSafeCache]" = WeakSet()


class ThreadSafeCache:
    """An LRU cache with a time to live. Concurrent requests for a key create its value once.

    `capacity` is in the unit of `get_size`, or in entries.
    """

    def __init__(
        self,
        capacity: float,
        get_size: Callable[[Any], float] | None = None,
        ttl_seconds: float = 60 * RETENTION_MINUTES,
    ) -> None:
        self._entries: TTLCache[Hashable, Any] = TTLCache(capacity, ttl_seconds, getsizeof=get_size)
        self._condition = Condition()
        memoize = cached(self._entries, lambda key, create: key, condition=self._condition)
        self._get_or_create = memoize(lambda key, create: create())
        _all_caches.add(self)

    def get_or_create[T](self, key: Hashable, create: Callable[[], T]) -> T:
        return self._get_or_create(key, create)

    def get_many(self, keys: Iterable[Hashable]) -> dict[Hashable, Any]:
        with self._condition:
            return {key: value for key in keys if (value := self._entries.get(key)) is not None}

    def put_many(self, values: Mapping[Hashable, Any]) -> None:
        for key, value in values.items():
            self._get_or_create(key, lambda value=value: value)

    def evict_matching(self, key_predicate: Callable[[Any], bool]) -> None:
        with self._condition:
            for key in list(filter(key_predicate, self._entries)):
                self._entries.pop(key, None)

    def evict_expired(self, lookahead_seconds: float = 0) -> None:
        with self._condition:
            self._entries.expire(self._entries.timer() + lookahead_seconds)


def expire_all_caches(lookahead_seconds: float = 0) -> None:
    """Evict entries that expire within `lookahead_seconds`. An idle TTLCache evicts nothing."""
    for cache in list(_all_caches):
        cache.evict_expired(lookahead_seconds)
