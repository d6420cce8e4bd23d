"""May this string stand in a message? People pass keys where a path is expected.

It may if it names a file, or if the part of it that does not exist is made of ordinary words.
"""

from __future__ import annotations

import os
import re

_PATH_CHARACTERS = re.compile(r"([A-Za-z]:)?[\w ./\\~@$%{}()&+,'#-]{0,255}")
# Such a suffix vouches for more punctuation, though not for a URL's password or query.
_CERTIFICATE_FILE = re.compile(
    r"[][\w ./\\~$%{}()&+,'#:=*-]{0,255}\.(pem|crt|cer|der|key|p7b|p12|pfx)", re.IGNORECASE
)
_WRAPPING = " \t\r\n\"'"  # What a .env file or a secret store leaves around a value.
_WORD = re.compile(r"[A-Za-z0-9]+")
_SHORT_IN_ONE_CASE = re.compile(r"[a-z0-9]{1,12}|[A-Z0-9]{1,12}")  # As in v1beta2, or a UUID.
_SYLLABLES = re.compile(r"[A-Z]?[a-z]{3,}|[0-9]{4,}")  # As in MyCompanyRootCA2024.
_MAX_OTHER_CHARACTERS = 12  # Enough for the name of a temporary directory, and for no key.
_MAX_SHORT_NAME = 40  # A key of 256 bits takes 43 characters of base64.
_MAX_PATH = 4096


def quoted(path: str) -> str:
    if os.path.lexists(path):
        return path
    if is_wrapped_path(path):
        return f"{quoted(path.strip(_WRAPPING))}, with quotes or white space around it"
    known = _existing_directory(path)
    rest = path[len(known) :]
    if _is_ordinary(rest):
        return path
    return known + withheld(rest)


def is_wrapped_path(text: str) -> bool:
    bare = text.strip(_WRAPPING)
    if bare == text or "\n" in bare:
        return False
    return bool(_CERTIFICATE_FILE.fullmatch(bare)) or os.path.lexists(bare)


def withheld(text: str) -> str:
    return f"<{len(text):,} characters that name no file, not shown in case they are secret>"


def may_be_password(key: str, cert: str | bytes) -> bool:
    """As in ClientCert("client.p12", "sesame"), where `cert` needs no key beside it."""
    if key.lower().endswith((".key", ".pem", ".der")):
        return False
    if isinstance(cert, str):
        return cert.lower().endswith((".p12", ".pfx"))
    return b"PRIVATE KEY" in cert or b"-----BEGIN" not in cert


def _existing_directory(path: str) -> str:
    """The longest start of `path` that is one, with its separator."""
    known = ""
    for separator in re.finditer(r"[/\\]", path[:_MAX_PATH]):
        if not os.path.isdir(path[: separator.end()]):
            break
        known = path[: separator.end()]
    return known


def _is_ordinary(name: str) -> bool:
    if not (_PATH_CHARACTERS.fullmatch(name) or _CERTIFICATE_FILE.fullmatch(name)):
        return False
    others = [word for word in _WORD.findall(name) if not _is_ordinary_word(word)]
    if len(name) <= _MAX_SHORT_NAME or "." in name:
        return len("".join(others)) <= _MAX_OTHER_CHARACTERS
    has_directory = "/" in name or "\\" in name
    return has_directory and not others


def _is_ordinary_word(word: str) -> bool:
    if _SHORT_IN_ONE_CASE.fullmatch(word):
        return True
    return len("".join(_SYLLABLES.findall(word))) >= 0.75 * len(word)
