"""The files that a context holds besides those that its settings name.

They become known only while it is built, so they cannot be in its cache key. They are checked each
time that the context is used instead.
"""

from __future__ import annotations

import os
from typing import Collection, NamedTuple

from . import system_store
from .files import Files, Snapshot, are_current, have_changed, signature, snapshot, status_of
from .settings import Identity


class LoadedIdentity(NamedTuple):
    cert: str
    key: str | None
    password: str | bytes | bytearray | None  # The caller's own object, which they may wipe.

    def as_identity(self) -> Identity:
        password = self.password.encode() if isinstance(self.password, str) else self.password
        return Identity(self.cert, self.key, bytes(password) if password else None)

    def __repr__(self) -> str:
        return self.cert


class Watch:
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
        if file.problem is not None and file.problem.__cause__:  # No descriptor is free.
            raise file.problem
        if holds_cas:
            self._ca_paths.add(path)
        file.wait_until_settled()
        return file

    def add_entry(self, directory: Snapshot, name: str) -> str:
        path = os.path.join(directory.path, name)
        entry = Snapshot(path, status_of(path))
        can_hide_a_write = entry.signature and not entry.has_exact_times
        self.entries[path] = snapshot(path).digest if can_hide_a_write else entry.signature
        return path

    def are_files_current(self) -> bool:
        """Every request asks this of an open connection, as it does for its own `verify`."""
        if self._has_system_store_moved():
            return False
        return not self.files or are_current(self.files)

    def are_cas_current(self) -> bool:
        """Any other file counts too, such as a client certificate that failed to load."""
        paths = set(self.files)
        for identity in self.identities:
            paths -= {identity.cert, identity.key}
        return not self._has_system_store_moved() and self._are_current(paths | self._ca_paths)

    def changed_identities(self) -> list[Identity]:
        identities = [each.as_identity() for each in self.identities]
        return [each for each in identities if not self._are_current(each.paths())]

    def _are_current(self, paths: Collection[str]) -> bool:
        return are_current({path: file for path, file in self.files.items() if path in paths})

    def _has_system_store_moved(self) -> bool:
        return self.system_store is not None and self.system_store != system_store.state()

    def is_current(self) -> bool:
        """A new or borrowed connection also looks at the entries, which may be many."""
        return self.are_entries_current() and self.are_files_current()

    def are_entries_current(self) -> bool:
        for path, state in self.entries.items():
            if state != (snapshot(path).digest if isinstance(state, str) else signature(path)):
                return False
        return True

    def has_changed(self) -> bool:
        """It is called after a load. Content that was swapped and put back is a change."""
        return have_changed(self.files) or not self.is_current()


NOTHING = Watch()  # Never written to.
