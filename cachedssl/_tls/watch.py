"""The files that a context holds besides those that its settings name.

They become known only while it is built, so they cannot be in its cache key. They are checked each
time that the context is used instead.
"""

from __future__ import annotations

import os
from typing import Collection, NamedTuple

from . import system_store
from .files import Files, Snapshot, are_current, signature, snapshot, status_of, stayed_current
from .settings import Identity


class LoadedIdentity(NamedTuple):
    cert: str
    key: str | None
    password: str | bytes | bytearray | None  # The caller's own object, which they may wipe.

    def as_identity(self) -> Identity:
        if not self.password:
            return Identity(self.cert, self.key)
        if isinstance(self.password, str):
            return Identity(self.cert, self.key, self.password.encode())
        return Identity(self.cert, self.key, bytes(self.password))

    def __repr__(self) -> str:
        return self.cert


class Watch:
    """Those files, for one context: what configure= loaded, and the entries of CA directories."""

    def __init__(self) -> None:
        self.files: Files = {}  # What configure= has loaded.
        self.identities: list[LoadedIdentity] = []  # The client certificates among those files.
        self._ca_paths: set[str] = set()  # The paths of the CAs among them.
        self.system_store: object = None  # Where that was, if configure= has loaded it.
        # For each entry of a directory: its signature, or its digest where that can hide a write.
        self.entries: dict[str, object] = {}

    def add_file(self, path: str, holds_cas: bool = True) -> Snapshot:
        """Call this before the load. If the same path is loaded twice, the first look stands."""
        file = self.files.setdefault(path, snapshot(path))
        if file.problem is not None and file.has_met_a_shortage:
            raise file.problem
        if holds_cas:
            self._ca_paths.add(path)
        file.wait_until_settled()
        return file

    def add_entry(self, directory: Snapshot, name: str) -> str:
        path = os.path.join(directory.path, name)
        entry = Snapshot(path, status_of(path))
        if entry.signature is None or entry.has_exact_times:
            self.entries[path] = entry.signature
        else:
            self.entries[path] = snapshot(path).digest
        return path

    def is_current(self) -> bool:
        """A new or borrowed connection also looks at the entries, which may be many."""
        return self.are_entries_current() and self.are_files_current()

    def stayed_current(self) -> bool:
        """The strict check after a load."""
        return stayed_current(self.files) and self.is_current()

    def are_entries_current(self) -> bool:
        for path, before in self.entries.items():
            now: object
            if isinstance(before, str):
                now = snapshot(path).digest
            else:
                now = signature(path)
            if now != before:
                return False
        return True

    def are_files_current(self) -> bool:
        """Every request asks this of an open connection, as it does for its own `verify`."""
        if not self._is_system_store_current():
            return False
        return not self.files or are_current(self.files)

    def are_cas_current(self) -> bool:
        """Any file counts that is not just an identity, even a certificate that failed to load."""
        paths = set(self.files)
        for identity in self.identities:
            paths -= {identity.cert, identity.key}
        paths |= self._ca_paths
        return self._is_system_store_current() and self._are_current(paths)

    def identities_that_are_not_current(self) -> list[Identity]:
        found = []
        for loaded in self.identities:
            identity = loaded.as_identity()
            if not self._are_current(identity.paths()):
                found.append(identity)
        return found

    def _are_current(self, paths: Collection[str]) -> bool:
        return are_current({path: file for path, file in self.files.items() if path in paths})

    def _is_system_store_current(self) -> bool:
        return self.system_store is None or self.system_store == system_store.state()


NOTHING = Watch()  # Never written to.
