"""Caching of values derived from a model, without keeping the model alive."""

import weakref
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, cast


def cache_per_object[F: Callable[..., Any]](function: F) -> F:
    """Give `function` an `lru_cache` for each first argument, which is freed with that argument.

    Arguments must be positional, and results must not reference the first argument.
    """
    caches: weakref.WeakKeyDictionary[Any, Callable[..., Any]] = weakref.WeakKeyDictionary()

    @wraps(function)
    def call_cached(owner: Any, *args: Any) -> Any:
        if (cache := caches.get(owner)) is None:
            reference = weakref.ref(owner)
            cache = caches[owner] = lru_cache(64)(lambda *args: function(reference(), *args))
        return cache(*args)

    return cast(F, call_cached)
