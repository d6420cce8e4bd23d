"""Hands CAs to OpenSSL, tells its refusal from other failures, and checks what it then holds."""

from __future__ import annotations

import _ssl
import functools
import os
import ssl
from contextlib import ExitStack, suppress
from typing import Any, Callable

from .._errors import BadFile, Uncacheable, Unshareable
from .._formats import blocks
from .._patches import replaced_members, temporarily
from . import frozen
from .directories import read_ahead
from .files import BEING_REPLACED, Files, Snapshot, is_refusal, raise_unless_about_a_file
from .memory import path_to_public
from .watch import Watch


class TrustStore:
    """The CAs of a context that is being filled.

    Only a context for one connection `may_look_up` CAs in a directory, as it does on stock.
    """

    purpose: tuple[Any, ...] = ()  # The argument that its library gives load_default_certs, if any.

    def __init__(self, context: ssl.SSLContext, may_look_up: bool = False) -> None:
        self.context = context
        self.may_look_up = may_look_up
        self.load: Callable[..., None] = context.load_verify_locations
        self.texts: list[bytes] = []  # The PEM that OpenSSL has accepted.
        self.watch = Watch()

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

    def try_load_text(self, text: bytes) -> bool:
        """As a file. OpenSSL's reader for `cadata` drops CRLs and trust settings without a word."""
        with ExitStack() as stack:
            return self.try_load(text, cafile=path_to_public(text, stack))

    def directories_in(self, capath: str) -> list[Snapshot]:
        """OpenSSL takes `capath` for a list. Each directory in it is watched from now on."""
        return [self.watch.add_file(path) for path in capath.split(os.pathsep) if path]

    def load_entries(self, directories: list[Snapshot], held: list[bytes], bundle: bytes) -> None:
        """Load `bundle` and what a look-up in the directories would add to it, in one load.

        The look-up passes over the subjects in `bundle` and in `held`.
        """
        entries, is_exact = read_ahead(directories, b"\n".join([*held, bundle]), self.watch)
        if not is_exact and frozen.is_ours(self.context):
            reason = "a CA directory has an entry that is misnamed, not PEM, or holds a second CA"
            raise Unshareable(reason, "Save each CA as a PEM file, and run openssl rehash.")
        text = entries + bundle
        if blocks.has_cas(text) and not self.try_load_text(text):
            raise Unshareable("OpenSSL refuses part of a CA directory or store", "Correct it.")

    def load_system_store(self, paths: tuple[str, ...], files: Files) -> None:
        """Do to a shared context what set_default_verify_paths would, but add no look-up."""
        file, directories = files[paths[0]], [files[path] for path in paths[1:] if path]
        for part in (file, *directories):
            if isinstance(part.problem, Uncacheable):
                raise part.problem
        if file.signature and not file.is_sound_file:
            raise Unshareable("the system store cannot be read", "Check SSL_CERT_FILE.")
        for directory in directories:  # OpenSSL also takes a file or a URI there.
            is_absent = directory.signature is None and os.path.isabs(directory.path)
            if not (directory.is_directory or is_absent):
                raise Unshareable("SSL_CERT_DIR names what is not a directory", "Correct it.")
        bundle = file.read() if file.is_sound_file else b""
        cls = type(self.context).__bases__[0]
        patched, load = replaced_members(cls), self.load
        if "set_default_verify_paths" in patched:
            _require_only_watching(cls, bundle)
        if "load_verify_locations" in patched:  # That patch is not for this store.
            load = functools.partial(_native_class(cls).load_verify_locations, self.context)
        with temporarily(self, {"load": load}):
            self.load_entries(directories, self.texts, bundle)

    def certificate_count(self) -> int | None:
        try:
            return self.context.cert_store_stats()["x509"]
        except (AttributeError, NotImplementedError):  # pyOpenSSL's and truststore's do not say.
            return None

    def require_exact(self) -> None:
        """After a load by code that is not ours, raise unless the context holds just `texts`.

        An extra certificate would widen the trust of everybody who gets this context, and a missing
        CRL would let a revoked server in.

        get_ca_certs lists only CAs. Any other certificate is there if adding it adds nothing.
        """
        context, text = self.context, b"\n".join(self.texts)
        certificates = blocks.decoded(text, blocks.CERTIFICATE_LABELS)
        listed = set(context.get_ca_certs(binary_form=True))
        before = context.cert_store_stats()
        native = _native_class(type(context))
        for certificate in certificates - listed:
            with suppress(ssl.SSLError):  # The counts below then differ.
                native.load_verify_locations(context, cadata=ssl.DER_cert_to_PEM_cert(certificate))
        crls = blocks.decoded(text, ("X509 CRL",))
        expected = {**before, "x509": len(certificates), "crl": len(crls)}
        if not (listed <= certificates and before == expected == context.cert_store_stats()):
            reason = "the context has CAs from a place that cachedssl does not watch, or lacks some"
            raise Unshareable(reason, "Remove any patch of SSLContext that changes what it loads.")


def _require_only_watching(context_class: type[ssl.SSLContext], bundle: bytes) -> None:
    """Raise unless a patched set_default_verify_paths loads just what the original would.

    It runs on a spare context, because the original adds a look-up.
    """
    spare = TrustStore(context_class(ssl.PROTOCOL_TLS_CLIENT))
    vars(spare.context)["load_verify_locations"] = lambda *args, **kwargs: None
    spare.context.set_default_verify_paths()
    spare.texts = [bundle]
    spare.require_exact()


def _native_class(context_class: type) -> Any:
    """The base class that is written in C, which nobody can patch."""
    return context_class.__mro__[-2]


@functools.lru_cache(maxsize=16)  # A file keeps its Snapshot until it changes.
def needs_repair(file: Snapshot) -> bool:
    """Whether OpenSSL refuses the file. It is asked past any patch of ssl.SSLContext."""
    if not file.is_sound_file:
        return False
    # A subclass, because PyPy cannot make an instance of the native class itself.
    scratch = TrustStore(type("Scratch", (_ssl._SSLContext,), {})(ssl.PROTOCOL_TLS_CLIENT))
    return not scratch.try_load(b"", file.path, cafile=file.name_to_load())
