"""The little that is asked of sound PEM. Nothing else in this folder is imported for it."""

from __future__ import annotations

import re

CERTIFICATE_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")


def is_encrypted(pem: bytes) -> bool:
    return bool(re.search(rb"BEGIN ENCRYPTED PRIVATE KEY|Proc-Type: *4,ENCRYPTED", pem))
