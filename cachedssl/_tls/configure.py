"""Calls a configure= function, and watches each file that it loads."""

from __future__ import annotations

import os
import ssl
import sys
from contextlib import contextmanager
from typing import Callable, Iterator, Union

from .._errors import BadFile, ContextError, SingleUseOnly
from .._formats import der
from .._patches import temporarily
from . import system_store
from .files import BEING_REPLACED, AnyPath, snapshot
from .settings import Configure
from .trust_store import TrustStore
from .watch import LoadedIdentity, Watch

# The methods that load a client's files. load_default_certs calls the first two.
_LOADERS = ("load_verify_locations", "set_default_verify_paths", "load_cert_chain")
# How those methods fail. They do not set the error's `filename`.
_ABOUT_A_FILE = (ssl.SSLError, *BEING_REPLACED, IsADirectoryError, NotADirectoryError)
_DESCRIPTORS = ("/dev/fd/", "/proc/self/fd/")

_Password = Union[str, bytes, bytearray, None]


def run(store: TrustStore, configure: Configure) -> None:
    """`configure` may not turn checks off. `verify` alone decides whether to verify."""
    context = store.context
    loaders = _Loaders(store)
    context.check_hostname = context.verify_mode != ssl.CERT_NONE  # The same on every urllib3.
    verify_mode = context.verify_mode
    check_hostname = context.check_hostname
    try:
        with temporarily(context, {name: getattr(loaders, name) for name in _LOADERS}):
            configure(context)
    except OSError as error:
        message = f"configure= failed: {error}"
        if isinstance(error, _ABOUT_A_FILE) or error.filename is not None:
            raise BadFile(message, *store.watch.files) from error
        # Such as a deadline from a signal handler. It is not retried, or passed to other threads.
        raise ContextError(message) from error
    _forget_temporary_files(store.watch)
    loaders.note_unseen_loads()
    if loaders.obstacle is not None:
        raise loaders.obstacle
    if context.verify_mode != verify_mode or context.check_hostname != check_hostname:
        raise ValueError("configure= may not change verify_mode or check_hostname. Use verify=.")


def _forget_temporary_files(watch: Watch) -> None:
    """One that is gone by now was temporary. It counts as changed only if it comes back."""
    for path in list(watch.files):
        now = snapshot(path)
        if now.signature is not None:
            continue
        if path.startswith(_DESCRIPTORS):  # Its number will be given to an unrelated file.
            del watch.files[path]
        else:
            watch.files[path] = now


class _Loaders:
    """What `configure` finds in place of the context's own methods."""

    obstacle: ContextError | None = None  # It is raised afterwards, where nobody can swallow it.

    def __init__(self, store: TrustStore) -> None:
        self._store = store
        self._own = {name: getattr(store.context, name) for name in _LOADERS}
        self._count = store.certificate_count()

    def note_unseen_loads(self) -> None:
        """A call such as ssl.SSLContext.load_verify_locations(context, path) passes us by."""
        if self._store.is_for_cache and self._count != self._store.certificate_count():
            reason = "configure= loads CAs from a place that cachedssl cannot see"
            self.obstacle = SingleUseOnly(reason, "Call the context's own methods.")

    @contextmanager
    def _loading_cas(self) -> Iterator[None]:
        self.note_unseen_loads()
        try:
            yield
        except ContextError as error:
            self.obstacle = error
        finally:
            self._count = self._store.certificate_count()

    def _watched(self, path: AnyPath | None, holds_cas: bool = True) -> AnyPath | None:
        """Watch the file from now on. Returns the name under which OpenSSL gets it."""
        if not path:
            return path
        file = self._store.watch.add_file(os.fsdecode(path), holds_cas)
        return file.name_to_load()

    def load_verify_locations(
        self,
        cafile: AnyPath | None = None,
        capath: AnyPath | None = None,
        cadata: str | bytes | None = None,
    ) -> None:
        store = self._store
        load = self._own["load_verify_locations"]
        with self._loading_cas():
            directories = []
            if capath is not None:
                directories = store.directories_in(os.fsdecode(capath))
            # A cached context gets a directory's entries, and never OpenSSL's own look-up.
            is_read_ahead = bool(directories) and store.is_for_cache
            if not is_read_ahead:
                load(self._watched(cafile), capath, cadata)
            elif cafile or cadata:
                load(self._watched(cafile), None, cadata)
            if cafile:
                store.texts.append(store.watch.files[os.fsdecode(cafile)].peek())
            if cadata:
                store.texts.append(_as_pem(cadata))
            if is_read_ahead:
                store.add_directories(directories)

    def set_default_verify_paths(self) -> None:
        store = self._store
        with self._loading_cas():
            store.watch.system_store = system_store.state()
            paths = system_store.locate_openssls()
            files = {path: store.watch.add_file(path) for path in paths}
            if not store.is_for_cache:
                self._own["set_default_verify_paths"]()
                store.texts.append(files[paths[0]].peek())
            elif sys.platform == "win32":
                raise SingleUseOnly("Windows' certificate store cannot be watched", "Use extra_ca.")
            else:
                system_store.require_known(paths)
                store.load_system_store(paths, files)

    def load_cert_chain(
        self,
        certfile: AnyPath,
        keyfile: AnyPath | None = None,
        password: _Password | Callable[[], _Password] = None,
    ) -> None:
        """The password is kept, so that renewal.py can try the files after they have changed."""
        load = self._own["load_cert_chain"]
        cert_name = self._watched(certfile, holds_cas=False)
        key_name = self._watched(keyfile, holds_cas=False)
        used_password: _Password = None
        if callable(password):

            def ask() -> _Password:
                nonlocal used_password
                used_password = password()
                return used_password

            load(cert_name, key_name, ask)
        else:
            used_password = password
            load(cert_name, key_name, password)
        key = os.fsdecode(keyfile) if keyfile else None
        identity = LoadedIdentity(os.fsdecode(certfile), key, used_password)
        self._store.watch.identities.append(identity)


def _as_pem(cadata: str | bytes) -> bytes:
    """`cadata` is PEM as text, or else one or more certificates as DER."""
    if isinstance(cadata, str):
        return cadata.encode()
    try:
        certificates = [element.whole for element in der.elements(bytes(cadata))]
    except ValueError:
        return b""
    return "".join(map(ssl.DER_cert_to_PEM_cert, certificates)).encode()
