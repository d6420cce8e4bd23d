"""The `cachedssl` logger, which says each thing once."""

from __future__ import annotations

import logging
from collections import OrderedDict

from .._locking import lock, remember

logger = logging.getLogger("cachedssl")

_topics: OrderedDict[str, None] = OrderedDict()


def once(level: int, message: str, topic: str = "") -> None:
    if not logger.isEnabledFor(level):
        return
    topic = topic or message
    with lock:
        is_new = topic not in _topics
        remember(_topics, topic, None, limit=256)
    if is_new:
        logger.log(level, "%s", message)


def forget() -> None:
    with lock:
        _topics.clear()
