"""Other libraries' functions and classes: who wrote them, and our hooks and mixins on them."""

from __future__ import annotations

import functools
from contextlib import contextmanager
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Callable, Iterator, Mapping, NamedTuple, cast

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
    *CA_LOADERS,
    "_encode_hostname",
    "_load_windows_store_certs",
    "hostname_checks_common_name",
    "load_cert_chain",
    "maximum_version",
    "minimum_version",
    "options",
    "set_alpn_protocols",
    "set_ciphers",
    "set_npn_protocols",
    "set_servername_callback",
    "sslobject_class",
    "sslsocket_class",
    "verify_flags",
    "verify_mode",
    "wrap_bio",
    "wrap_socket",
)

# For each context class, its members at the last look, and which of them had been replaced.
_last_judged: dict[type, tuple[dict[str, object], list[str]]] = {}


class Hook(NamedTuple):
    """A wrapper around `owner.name`. A hook that another patch has covered has to stay in place."""

    owner: object
    name: str
    function: Function  # It is called with the original, and then with that one's arguments.

    def add(self, inherited: Function | None = None) -> None:
        """`inherited` is the method to wrap if `owner` does not define one itself."""
        original = vars(self.owner).get(self.name, inherited)
        if original is None or is_hook(original):
            return
        function = self.function

        @functools.wraps(original)
        def hook(*args: object, **kwargs: object) -> object:
            return function(original, *args, **kwargs)

        setattr(self.owner, self.name, hook)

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


def module_of(function: object) -> str:
    """Where a function or method was written. A wrapper can copy __module__, but not this.

    Empty for anything else. Types are compared exactly, since a proxy can fool isinstance.
    """
    if type(function) in _METHODS:
        function = cast(MethodType, function).__func__
    if type(function) not in _FUNCTIONS:
        return ""
    return str(cast(FunctionType, function).__globals__.get("__name__", ""))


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
    classes: list[type] = [object]  # A mock is in its place, so search all the classes there are.
    while classes:
        cls = classes.pop()
        if cls.__name__ == name and _has_a_method_from(cls, module):
            return cls
        classes += type.__subclasses__(cls)
    return None


def _has_a_method_from(cls: type, module: ModuleType) -> bool:
    for member in vars(cls).values():
        if type(member) is FunctionType and member.__globals__ is vars(module):
            return True
    return False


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
        replaced.update(_replaced_in(cls, authors))
    return replaced


def _replaced_in(cls: type, authors: list[str]) -> list[str]:
    """Every connection asks this, so the answer is kept for as long as the members are the same."""
    members = vars(cls).copy()
    earlier_members, names = _last_judged.get(cls, ({}, []))
    if _identities(members) != _identities(earlier_members):
        names = [name for name in members if not _is_own(name, members[name], cls, authors)]
        _last_judged[cls] = members, names
    return names


def _identities(members: dict[str, object]) -> list[int]:
    """A proxy equals the function that it wraps, so `==` would miss that patch."""
    return list(map(id, members.values()))


def _is_own(name: str, member: object, cls: type, authors: list[str]) -> bool:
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
    return _is_our_module(module_of(function)) and hasattr(function, "__wrapped__")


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
        if _foreign_parent(mixin) in (base, object):
            bases.insert(0, mixin)
        else:
            bases.append(mixin)
    # urllib3's messages show the name.
    return type(base.__name__, tuple(bases), {"_cachedssl_base": base})


def _foreign_parent(mixin: type) -> type:
    """The first of its ancestors that is not cachedssl's."""
    foreign = [cls for cls in mixin.__mro__ if not _is_our_module(cls.__module__)]
    return foreign[0]


def _is_our_module(name: str) -> bool:
    return _OURS in f".{name}"
