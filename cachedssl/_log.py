"""The `cachedssl` logger."""

from __future__ import annotations

import logging
from collections import OrderedDict

from ._locking import lock, remember

logger = logging.getLogger("cachedssl")

_said: OrderedDict[str, None] = OrderedDict()


def log_once(level: int, message: str) -> None:
    with lock:
        is_new = message not in _said
        remember(_said, message, None, limit=256)
    if is_new:
        logger.log(level, "%s", message)


def forget_logged() -> None:
    with lock:
        _said.clear()
