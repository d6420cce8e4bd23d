"""May this string stand in a message? People pass keys and passwords where a path is expected."""

from __future__ import annotations

import os
import re

# Not a URL with a password or a query, and not padded base64.
_CERTIFICATE_FILE = (
    r"(?i)[][\w ./\\~$%{}()&+,'#:=*-]{0,255}(?<!=)\.(pem|crt|cert?|der|key|p7[bc]|p12|pfx|pk?8|jks)"
)
_WRAPPING = " \t\r\n\"'"  # What a .env file or a secret store leaves around a value.


def may_be_shown(text: str) -> bool:
    """Only if it exists, or is named like a certificate or key file, quotes and spaces aside."""
    bare = text.strip(_WRAPPING)
    return (
        os.path.lexists(text)
        or os.path.lexists(bare)
        or bool(re.fullmatch(_CERTIFICATE_FILE, bare))
    )


def quoted(path: str) -> str:
    if not may_be_shown(path):
        return f"<{len(path):,} characters that name no file, not shown in case they are secret>"
    if path == path.strip(_WRAPPING) or os.path.lexists(path):
        return path
    return f"{path.strip(_WRAPPING)}, with quotes or white space around it"
