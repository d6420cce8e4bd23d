"""CACHEDSSL_DISABLE, which turns cachedssl off with no edit."""

import os

_LEAVES_IT_ON = ("", "0", "false", "no", "n", "off")


def is_disabled() -> bool:
    value = os.environ.get("CACHEDSSL_DISABLE", "")
    return value.strip(" \t\r\n\"'").lower() not in _LEAVES_IT_ON  # Env files leave these in.
