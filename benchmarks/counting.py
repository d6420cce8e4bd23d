"""Counts CA loads in a way that cachedssl cannot see. The tests use it too.

cachedssl notices a wrapper on ssl.SSLContext, and then checks what the wrapper has loaded. Few
programs have one. So this wraps the loaders of the native base class, which cachedssl trusts.
"""

import _ssl
import gc
import sys
import types

NATIVE = _ssl._SSLContext
# For a load that must not be counted, such as a test server's.
load_uncounted = NATIVE.load_verify_locations
_load_system_store = NATIVE.set_default_verify_paths


class Loads(list):
    """What the ssl module loads between `start` and `stop`: paths, "memory" or "system".

    `before` and `after` can be set to act around each load, apart from the system store's.
    """

    before = after = staticmethod(lambda source: None)

    def start(self):
        for name, loader in self.loaders(load_uncounted, _load_system_store).items():
            _replace_native(name, loader)
        return self

    def stop(self):
        _replace_native("load_verify_locations", load_uncounted)
        _replace_native("set_default_verify_paths", _load_system_store)

    def loaders(self, load, load_system_store):
        """Wrappers that count, by name. They must use no global name: see _replace_native."""

        def load_verify_locations(context, cafile=None, capath=None, cadata=None):
            source = cafile or capath or "memory"
            self.append(source)
            self.before(source)
            load(context, cafile, capath, cadata)
            self.after(source)

        def set_default_verify_paths(context):
            self.append("system")
            load_system_store(context)

        return {
            "load_verify_locations": load_verify_locations,
            "set_default_verify_paths": set_default_verify_paths,
        }


def _replace_native(name, function):
    if sys.implementation.name == "pypy":
        # Here the class is written in Python, and cachedssl tells a patch by its globals.
        namespace = load_uncounted.__globals__
        code, defaults, closure = function.__code__, function.__defaults__, function.__closure__
        setattr(NATIVE, name, types.FunctionType(code, namespace, name, defaults, closure))
        return
    import ctypes

    # CPython refuses setattr on the class, so write to the dictionary behind its read-only view.
    (members,) = gc.get_referents(vars(NATIVE))
    previous = members[name]  # Python's caches point to it until they are told of the change.
    members[name] = function
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(NATIVE))
    del previous
