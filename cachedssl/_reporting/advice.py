"""Warnings about CAs that a person would expect to be trusted, and that OpenSSL passed over."""

from __future__ import annotations

import os
import re
import ssl
from contextlib import suppress

_RELOADS_BEFORE_WARNING = 3


def about_directories(directories: list[str]) -> list[str]:
    warnings = []
    for directory in directories:
        if _lacks_hash_links(directory):
            import shlex

            warnings.append(
                f"{directory} holds certificates but no hash links, so none of them is trusted. "
                f"Run: openssl rehash {shlex.quote(directory)}"
            )
    return warnings


def _lacks_hash_links(directory: str) -> bool:
    names = []
    with suppress(FileNotFoundError, PermissionError):
        names = os.listdir(directory)
    if any(re.search(r"\.\d+$", name) for name in names):
        return False
    return any(name.lower().endswith((".pem", ".crt", ".cer")) for name in names)


def about_skipped(
    context: ssl.SSLContext, accepted: list[tuple[str, bytes]], loaded: int | None
) -> list[str]:
    """`accepted` has the name and content of each file from which OpenSSL took `loaded`."""
    if loaded is None or not accepted:
        return []
    if len(accepted) == 1 and _is_text_with_blocks(accepted[0][1], loaded):
        return []  # The usual case needs no scan.

    from .._formats.cas import apparent_certificates

    apparent = {name: apparent_certificates(data) for name, data in accepted}
    skipped = len(set().union(*apparent.values())) - loaded
    if skipped <= 0:
        return []
    trusted = set(context.get_ca_certs(binary_form=True))
    names = " or ".join(name for name, found in apparent.items() if found - trusted)
    return [
        f"OpenSSL skipped {skipped} certificate(s) in {names}, which stay untrusted. "
        "Look for UTF-16, DER or PKCS#7 appended to it, or an indented block."
    ]


def _is_text_with_blocks(data: bytes, count: int) -> bool:
    if b"\0" in data or b"\x30\x82" in data:
        return False
    return data.count(b"BEGIN") == count


def about_reloads(reloads: float) -> list[str]:
    if reloads < _RELOADS_BEFORE_WARNING:
        return []
    return [
        "The cache keeps loading what it has evicted. "
        "Pass cache=cachedssl.ContextCache(maxsize=...) with a larger size."
    ]


def about_repair(path: str) -> str:
    return (
        f"{path} was repaired in memory, and its certificates are trusted. "
        "Plain requests would refuse it. Save it as plain PEM."
    )
