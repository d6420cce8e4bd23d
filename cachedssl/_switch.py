"""What is turned on in this process, for the parts that must know it without importing ssl."""

from __future__ import annotations

import os

TYPE_CHECKING = False  # Every process under the launcher imports this file, and typing is slow.
if TYPE_CHECKING:
    from typing import Any

_LEAVES_IT_ON = ("", "0", "false", "no", "n", "off")

launcher_options = ""  # Empty unless the launcher or cachedssl.auto has started.
own_installation: object = None  # From the program's own install().
covers_other_clients = False  # A hook that another patch has covered stays while this is off.
other_clients_cache: Any = None  # A ContextCache. None stands for the process-wide one.


def is_disabled() -> bool:
    value = os.environ.get("CACHEDSSL_DISABLE", "")
    return value.strip(" \t\r\n\"'").lower() not in _LEAVES_IT_ON  # Env files leave these in.
