"""Other libraries' functions and classes: who wrote them, and our hooks and mixins on them."""

from __future__ import annotations

import functools
from contextlib import contextmanager
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Callable, Iterator, Mapping, NamedTuple

Function = Callable[..., Any]
_OURS = f".{__name__.split('.')[-2]}."  # In the name of each of our modules.

# Python's own types, and those that Nuitka uses instead in the modules that it compiles.
_FUNCTIONS = (FunctionType, type(lambda: None))
_METHODS = (MethodType, type((lambda: None).__get__(0)))

# The modules of context classes that are the ssl module's, or gevent's cooperative copy of it.
STANDARD_CONTEXTS = ("ssl", "gevent.ssl", "gevent._ssl3")
# Programs wrap these to count loads, so a cached context may be filled through such a wrapper.
CA_LOADERS = ("load_verify_locations", "load_default_certs", "set_default_verify_paths")
# What the context classes define themselves. Once one is replaced, no base class shows that it was
# there before.
_WRITTEN_IN_PYTHON = (
    *("sslsocket_class", "sslobject_class", "wrap_socket", "wrap_bio", "_encode_hostname"),
    *("hostname_checks_common_name", "minimum_version", "maximum_version", "options"),
    *("verify_mode", "verify_flags", "load_cert_chain", "set_ciphers", "set_alpn_protocols"),
    *("set_npn_protocols", "set_servername_callback", "_load_windows_store_certs", *CA_LOADERS),
)

# For each context class, its members at the last look, and which of them had been replaced.
_last_judged: dict[type, tuple[dict[str, object], list[str]]] = {}


class Hook(NamedTuple):
    """A wrapper around `owner.name`. A hook that another patch has covered has to stay in place."""

    owner: object
    name: str
    function: Function  # It is called with the original, and then with that one's arguments.

    def add(self, inherited: Function | None = None) -> None:
        original, function = vars(self.owner).get(self.name, inherited), self.function

        def hook(*args: object, **kwargs: object) -> object:
            return function(original, *args, **kwargs)

        if original is not None and not is_hook(original):
            setattr(self.owner, self.name, functools.wraps(original)(hook))

    def remove(self) -> None:
        current: Any = vars(self.owner).get(self.name)
        if is_hook(current):
            setattr(self.owner, self.name, current.__wrapped__)


@contextmanager
def temporarily(instance: object, values: Mapping[str, object]) -> Iterator[None]:
    """Give `instance` these attributes for one block, and then give it back its own."""
    attributes = vars(instance)
    before = {name: attributes[name] for name in values if name in attributes}
    try:
        attributes.update(values)
        yield
    finally:
        for name in values:
            attributes.pop(name, None)
        attributes.update(before)


def bind(original: Function, instance: object) -> Function:
    """As attribute access would. An earlier patch need not be a function."""
    if not hasattr(original, "__get__"):
        return original
    bound: Function = original.__get__(instance, type(instance))
    return bound


def module_of(function: Any) -> str:
    """Where a function or method was written. A wrapper can copy __module__, but not this."""
    if type(function) in _METHODS:
        function = function.__func__
    return str(function.__globals__.get("__name__", "")) if type(function) in _FUNCTIONS else ""


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def defined_class(module: ModuleType, name: str) -> Any:
    """The class that `module` defined as `name`, or None. Never a mock that is in its place.

    Our modules are imported at first use, which may be inside a test's `mock.patch`. A class that
    they derive from or keep would otherwise stay mocked after that test has ended.
    """
    found = getattr(module, name, None)
    if isinstance(found, type) and found.__module__ == module.__name__:
        return found
    classes: list[type] = [object]
    while classes:
        cls = classes.pop()
        classes += type.__subclasses__(cls)
        for member in vars(cls).values() if cls.__name__ == name else ():
            if type(member) is FunctionType and member.__globals__ is vars(module):
                return cls
    return None


def is_stock(function: object, module: str) -> bool:
    """Whether `module` wrote `function`, apart from any hooks that cachedssl has put around it."""
    return module_of(function) == module or module_of(unhooked(function)) == module


def unhooked(function: Any) -> Any:
    """What is beneath cachedssl's hooks, if `function` is one."""
    while is_hook(function):
        function = function.__wrapped__
    return function


def global_of(function: Function, name: str) -> Any:
    """As `function` sees it. Its module may be gone from sys.modules, or be there a second time."""
    value = function.__globals__.get(name)
    if type(value).__name__ == "lazy_import":  # From Python 3.15.
        return value.resolve()  # type: ignore[union-attr]
    return value


def ca_loaders(context_class: type) -> tuple[object, ...]:
    return tuple([unhooked(getattr(context_class, name, None)) for name in CA_LOADERS])


def replaced_members(context_class: type) -> set[str]:
    """The members of an SSLContext class that neither its module nor a parent's has written."""
    authors = [cls.__module__ for cls in context_class.__mro__]
    replaced = set()
    for cls in context_class.__mro__:
        if cls.__module__ in ("_ssl", "builtins"):  # Written in C, and immutable.
            break
        members = vars(cls).copy()
        judged, names = _last_judged.get(cls, ({}, []))
        if list(map(id, members.values())) != list(map(id, judged.values())):  # Proxies pass ==.
            names = [name for name in members if not _is_own(name, members[name], cls, authors)]
            _last_judged[cls] = members, names
        replaced.update(names)
    return replaced


def _is_own(name: str, member: Any, cls: type, authors: list[str]) -> bool:
    if type(member) is staticmethod:
        member = member.__func__
    if type(member) is property:
        setter = member.fset or member.fget
        return module_of(member.fget) in authors and module_of(setter) in authors
    if not callable(member):
        return name.startswith("__") or _is_new_data(name, member, cls)
    if isinstance(member, type):
        return member.__module__ in authors
    member = unhooked(member)
    # Undoing a patch of an inherited method often leaves that method in the class.
    return module_of(member) in authors or member is getattr(cls.__base__, name, None)


def _is_new_data(name: str, member: object, cls: type) -> bool:
    """Such an attribute changes no behaviour. python-build-standalone adds two strings."""
    if type(member) is MemberDescriptorType:  # A slot.
        return True
    if hasattr(type(member), "__get__"):
        return False
    return name not in _WRITTEN_IN_PYTHON and not hasattr(cls.__base__, name)


def is_hook(function: object) -> bool:
    """The hook of another copy of cachedssl counts too, such as one that an SDK has vendored."""
    return _OURS in f".{module_of(function)}" and hasattr(function, "__wrapped__")


def mix_in(instance: object, *mixins: type) -> None:
    # Not by assignment, which a proxy would pass on to the object that it wraps.
    object.__setattr__(instance, "__class__", _subclass(original_class(instance), mixins))


def original_class(instance: object) -> type:
    """The class that `instance` had before cachedssl gave it a subclass."""
    cls = type(instance)  # Only once, since another thread may be giving it the subclass.
    base: type = cls.__dict__.get("_cachedssl_base", cls)
    return base


@functools.lru_cache(maxsize=64)
def _subclass(base: type, mixins: tuple[type, ...]) -> type:
    """A mixin that has a parent goes directly before it, so `base`'s own methods come first."""
    bases = [base]
    for mixin in mixins:
        parent = next(cls for cls in mixin.__mro__ if _OURS not in f".{cls.__module__}")
        if parent in (base, object):
            bases.insert(0, mixin)
        else:
            bases.append(mixin)
    # urllib3's messages show the name.
    return type(base.__name__, tuple(bases), {"_cachedssl_base": base})
