"""Gives one object a subclass. Nothing else that has its class is affected."""

from __future__ import annotations

import functools


def mix_in(instance: object, *mixins: type) -> None:
    # Not by assignment, which a proxy would pass on to the object that it wraps.
    object.__setattr__(instance, "__class__", _subclass(original_class(instance), mixins))


def original_class(instance: object) -> type:
    """The class that `instance` had before cachedssl gave it a subclass."""
    base: type = type(instance).__dict__.get("_cachedssl_base", type(instance))
    return base


@functools.lru_cache(maxsize=64)
def _subclass(base: type, mixins: tuple[type, ...]) -> type:
    """A mixin that has a parent goes directly before it, so `base`'s own methods come first."""
    bases = [base]
    for mixin in mixins:
        parent = next(cls for cls in mixin.__mro__ if not cls.__module__.startswith("cachedssl."))
        if parent in (base, object):
            bases.insert(0, mixin)
        else:
            bases.append(mixin)
    # urllib3's messages show the name.
    return type(base.__name__, tuple(bases), {"_cachedssl_base": base})
