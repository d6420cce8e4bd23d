"""Hands CAs to OpenSSL, tells its refusal from other failures, and checks what it then holds."""

from __future__ import annotations

import functools
import os
import shlex
import ssl
from contextlib import ExitStack
from typing import Callable, NamedTuple, Sequence

from .._errors import BadFile, SingleUseOnly, Uncacheable
from .._formats import blocks
from .._patches import replaced_members, temporarily
from . import native
from .directories import read_ahead
from .files import BEING_REPLACED, Files, Snapshot, is_refusal, raise_unless_about_a_file
from .memory import path_to_public
from .watch import Watch

Load = Callable[..., None]


class _LookUp(NamedTuple):
    """CA directories that the context has been given, and whose entries are still to be added."""

    directories: list[Snapshot]
    load: Load
    is_extra: bool


class TrustStore:
    """The CAs of a context that is being filled.

    A context that `is_for_cache` must hold only what cachedssl has read and can watch. So it gets a
    CA directory's entries, and never OpenSSL's own look-up during handshakes. Any other gets that
    look-up if the entries cannot be read ahead, or from the start if it `may_look_up`.
    """

    # The argument that its library gives load_default_certs, if any.
    purpose: tuple[ssl.Purpose, ...] = ()

    def __init__(
        self, context: ssl.SSLContext, *, is_for_cache: bool = False, may_look_up: bool = False
    ) -> None:
        self.context = context
        self.is_for_cache = is_for_cache
        self.may_look_up = may_look_up
        self.load: Load = context.load_verify_locations
        self.texts: list[bytes] = []  # The PEM that OpenSSL has accepted.
        self.extra_texts: list[bytes] = []  # The part of that which came from extra_ca.
        self.watch = Watch()
        self._look_ups: list[_LookUp] = []

    def library_class(self) -> type[ssl.SSLContext]:
        """The class beneath the subclass that frozen.py gives a context for the cache."""
        return type(self.context).__bases__[0]

    def try_load(self, text: bytes, name: str = "the CAs", **source: str | bytes) -> bool:
        """`source` holds `text`. False only if OpenSSL refuses that; other failures are raised."""
        try:
            self.load(**source)
        except BEING_REPLACED as error:
            raise BadFile(f"Cannot read {name}: {error.strerror}.", name) from None
        except OSError as error:
            if is_refusal(error):
                return False
            raise_unless_about_a_file(error)
            raise
        self.texts.append(text)
        return True

    def try_load_file(self, file: Snapshot) -> bool:
        return self.try_load(file.read(), file.path, cafile=file.name_to_load())

    def try_load_text(self, text: bytes) -> bool:
        """As a file. OpenSSL's reader for `cadata` drops CRLs and trust settings without a word."""
        with ExitStack() as stack:
            return self.try_load(text, cafile=path_to_public(text, stack))

    def directories_in(self, capath: str) -> list[Snapshot]:
        """OpenSSL takes `capath` for a list. Each directory in it is watched from now on."""
        return [self.watch.add_file(path) for path in capath.split(os.pathsep) if path]

    def add_directories(self, directories: list[Snapshot], is_extra: bool = False) -> None:
        """OpenSSL looks in a directory last, so its entries wait for `load_entries`."""
        self._look_ups.append(_LookUp(directories, self.load, is_extra))

    def load_entries(self) -> None:
        """Add what OpenSSL would find in the directories. Call this after every other load."""
        for look_up in self._look_ups:
            with temporarily(self, {"load": look_up.load}):
                obstacle = self._load_entries_of(look_up)
            if obstacle is None:
                continue
            if self.is_for_cache:
                raise obstacle
            for directory in look_up.directories:
                if os.pathsep not in directory.path:  # OpenSSL would take that for a list.
                    look_up.load(capath=directory.path)

    def _load_entries_of(self, look_up: _LookUp) -> SingleUseOnly | None:
        """Returns why the context cannot do without OpenSSL's own look-up, if it cannot."""
        for directory in look_up.directories:
            if isinstance(directory.problem, Uncacheable):
                return SingleUseOnly(str(directory.problem), directory.problem.remedy)
        if not any(directory.entries for directory in look_up.directories):
            return None
        held = self._contents()
        # A look-up passes over a subject that the context has, so those CAs hide entries. extra_ca
        # only ever adds trust: it hides no entry, and nothing hides its own.
        if look_up.is_extra:
            hiding = blocks.contents_of(b"")
        elif not self._holds_just(held):
            return _read_otherwise()
        elif self.extra_texts:
            hiding = self._contents(without=self.extra_texts)
        else:
            hiding = held
        pem, odd_entry = read_ahead(look_up.directories, hiding, self.watch)
        if odd_entry is not None and self.is_for_cache:
            return _not_plain(odd_entry)
        obstacle = self._add_entries(pem, held, look_up.is_extra)
        if obstacle is None and odd_entry is not None:
            return _not_plain(odd_entry)
        return obstacle

    def _add_entries(
        self, pem: bytes, held: blocks.Contents, is_extra: bool
    ) -> SingleUseOnly | None:
        """Load `pem`, and check that OpenSSL then has just that beside what it `held` before."""
        if not pem:
            return None
        if not self.try_load_text(pem):
            reason = "OpenSSL refuses a certificate in a CA directory"
            return SingleUseOnly(reason, "Run openssl rehash on the directory.")
        if is_extra:
            self.extra_texts.append(pem)
            return None
        added = blocks.contents_of(pem)
        expected = blocks.Contents(held.certificates | added.certificates, held.crls | added.crls)
        if not self._holds_just(expected):
            return _read_otherwise()
        return None

    def load_system_store(self, paths: tuple[str, ...], files: Files) -> bool:
        """Do to a context for the cache what set_default_verify_paths would, but add no look-up.

        Returns False if OpenSSL refuses the file, which that function passes over in silence.
        """
        file = files[paths[0]]
        directories = [files[path] for path in paths[1:] if path]
        _require_watchable(file, directories)
        cls = self.library_class()
        patched = replaced_members(cls)
        if "set_default_verify_paths" in patched:
            _require_only_watching(cls, file.peek())
        load = self.load
        if "load_verify_locations" in patched:  # That patch is not for this store.
            load = functools.partial(native.class_of(cls).load_verify_locations, self.context)
        with temporarily(self, {"load": load}):
            self.add_directories(directories)
            if file.signature is None:  # Many systems have only the directory.
                return True
            return self.try_load_file(file)

    def certificate_count(self) -> int | None:
        try:
            return self.context.cert_store_stats()["x509"]
        except (AttributeError, NotImplementedError):  # pyOpenSSL's and truststore's do not say.
            return None

    def _contents(self, without: Sequence[bytes] = ()) -> blocks.Contents:
        texts = self.texts.copy()
        for text in without:
            texts.remove(text)
        return blocks.contents_of(b"\n".join(texts))

    def _holds_just(self, expected: blocks.Contents) -> bool:
        if self.certificate_count() is None:
            return all(map(blocks.is_plainly_split, self.texts))
        return native.holds_just(self.context, expected)

    def require_exact(self) -> None:
        """After a load by code that is not ours, raise unless the context holds just `texts`.

        An extra certificate would widen the trust of everybody who gets this context, and a missing
        CRL would let a revoked server in.
        """
        expected = self._contents()
        if native.holds_just(self.context, expected) and self._confirm_non_cas(expected):
            return
        reason = "the context has CAs from a place that cachedssl does not watch, or lacks some"
        raise SingleUseOnly(reason, "Remove any patch of SSLContext that changes what it loads.")

    def _confirm_non_cas(self, expected: blocks.Contents) -> bool:
        """get_ca_certs lists only CAs. Any other certificate is there if adding it adds nothing.

        So this writes to the context, which must be discarded if the answer is False.
        """
        listed = self.context.get_ca_certs(binary_form=True)
        load = native.class_of(type(self.context)).load_verify_locations
        try:
            for certificate in expected.certificates.difference(listed):
                load(self.context, cadata=ssl.DER_cert_to_PEM_cert(certificate))
        except ssl.SSLError:
            return False
        return self.certificate_count() == len(expected.certificates)


def _require_watchable(file: Snapshot, directories: list[Snapshot]) -> None:
    """Raise unless each part of the system store is an ordinary file or directory, or missing."""
    for part in (file, *directories):
        if isinstance(part.problem, Uncacheable):
            raise part.problem
    if file.signature is not None and not file.is_sound_file:
        raise SingleUseOnly("the system store cannot be read", "Check SSL_CERT_FILE.")
    for directory in directories:  # OpenSSL also takes a file or a URI there.
        is_missing = directory.signature is None and os.path.isabs(directory.path)
        if not (directory.is_directory or is_missing):
            raise SingleUseOnly("SSL_CERT_DIR names what is not a directory", "List only those.")


def _read_otherwise() -> SingleUseOnly:
    reason = "OpenSSL reads a CA file or directory otherwise than cachedssl expects"
    return SingleUseOnly(reason, "Start each BEGIN and END on a line of its own.")


def _not_plain(entry: str) -> SingleUseOnly:
    reason = f"the CA directory entry {entry} is misnamed, or is not just one PEM certificate"
    command = f"openssl rehash {shlex.quote(os.path.dirname(entry))}"
    return SingleUseOnly(reason, f"Save each CA as a PEM file of its own, and run: {command}")


def _require_only_watching(context_class: type[ssl.SSLContext], bundle: bytes) -> None:
    """Raise unless a patched set_default_verify_paths loads just what the original would.

    It runs on a spare context, because the original adds a look-up.
    """
    spare = TrustStore(context_class(ssl.PROTOCOL_TLS_CLIENT))
    vars(spare.context)["load_verify_locations"] = lambda *args, **kwargs: None
    spare.context.set_default_verify_paths()
    spare.texts = [bundle]
    spare.require_exact()


@functools.lru_cache(maxsize=16)  # A file keeps its Snapshot until it changes.
def needs_repair(file: Snapshot) -> bool:
    """Whether OpenSSL refuses the file. It is asked past any patch of ssl.SSLContext."""
    if not file.is_sound_file:
        return False
    scratch = TrustStore(native.new_context())
    return not scratch.try_load(b"", file.path, cafile=file.name_to_load())
