"""report(): what cachedssl saved in this process, and where it could not help."""

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import Iterator

from . import _switch
from ._diagnostics import counts
from ._diagnostics.counts import Bypass as Bypass  # Stored reports name it in this module.
from ._diagnostics.counts import many
from ._locking import lock

_COUNTS = ("loads", "loads_saved", "connections_reused", "evictions", "reloads", "forks")
_OTHER_PROCESSES = (
    "The launcher covers child processes, as does cachedssl.auto with --children. "
    "--verbose shows what each saves."
)
_NO_ISOLATION = (
    "a request there can reuse a connection that was made before its CA or certificate files "
    "changed."
)
_SCOPE = "This report sees only the libraries that cachedssl covers."


class Repeat(SimpleNamespace):
    """One reason for loading the same CAs again."""

    count: int
    remedy: str


class Report(SimpleNamespace):
    """What report() returns. Print it to read it.

    Example::

        saved = cachedssl.report().loads_saved
    """

    loads: int
    loads_saved: int
    seconds_saved: float
    connections_reused: int
    evictions: int
    reloads: int
    bypassed: dict[str, Bypass]
    # A stored report may lack these.
    repeated: dict[str, Repeat] = {}  # noqa: RUF012
    repaired: tuple[str, ...] = ()
    not_covered: tuple[str, ...] = ()
    not_isolated: tuple[str, ...] = ()
    forks = 0
    _has_connected = False
    _foreign_tls = ""

    def __str__(self) -> str:
        lines = [counts.headline(vars(self)), *self._findings()]
        if len(lines) == 1 and not self.loads_saved and self.loads <= 1:
            lines.append(self._why_nothing_was_saved())
        return "\n  ".join([*lines, f"{_SCOPE} --trace-loads finds every load."])

    def _why_nothing_was_saved(self) -> str:
        if self.loads or self._has_connected:
            return "There was nothing to save in what it saw: at most one connection needed a load."
        return f"It saw no HTTPS connection in this process. {_OTHER_PROCESSES}"

    def _findings(self) -> Iterator[str]:
        if _switch.is_disabled():
            yield "CACHEDSSL_DISABLE has turned it off."
        if self.connections_reused:
            yield f"Connections were reused {many(self.connections_reused, 'time')}."
        if self.reloads:
            cost = f"{many(self.evictions, 'eviction')} caused {many(self.reloads, 'load')}"
            yield f"The cache is too small: {cost}. {counts.ENLARGE_IT}"
        for why, each in self.repeated.items():
            yield f"The same CAs were loaded {many(each.count, 'more time')}: {why}. {each.remedy}"
        for reason, bypass in self.bypassed.items():
            details = ", ".join(filter(None, (bypass.source, bypass.host)))
            yield f"{reason} ({many(bypass.count, 'time')}; {details}). {bypass.remedy}"
        for path in self.repaired:
            yield f"{path} was repaired in memory. {counts.WHY_REPAIRED}"
        for client in self.not_isolated:
            yield f"No isolation for {client}: {_NO_ISOLATION}"
        if self.not_covered:
            yield self._about_uncovered_libraries()
        if self.forks:
            forked = f"This process forked {many(self.forks, 'time')}"
            yield f"{forked}, and the children's work is not counted here. --verbose shows it."

    def _about_uncovered_libraries(self) -> str:
        if self._foreign_tls:
            remedy = f"cachedssl cannot cover them: {self._foreign_tls} has replaced SSLContext."
        else:
            remedy = "Use other_clients=True or --other-clients."
        names = ", ".join(self.not_covered)
        return f"Imported but not covered: {names}. Each new client loads its CAs. {remedy}"


def report() -> Report:
    """A snapshot for the whole process, over every cache. Print it to read it.

    Example::

        print(cachedssl.report())
    """
    with lock:
        result = Report(**{name: counts.totals[name] for name in _COUNTS})
        result.seconds_saved = float(counts.totals["seconds_saved"])
        result.bypassed = {}
        for why, bypass in list(counts.bypasses.items()):
            result.bypassed[why] = Bypass(**vars(bypass))  # A copy, since the count goes on.
        result.repaired = tuple(counts.repaired)
        result.not_isolated = tuple(counts.not_isolated)
        result._has_connected = bool(counts.totals["connections"])
        repeat = Repeat(count=counts.totals["repeats"], remedy=counts.how_to_avoid_repeats())
    result.repeated = {}
    if repeat.count > 1:  # Two contexts for one bundle are no pattern yet.
        result.repeated[counts.WHY_REPEATED] = repeat
    result.not_covered = _imported_but_not_covered()
    result._foreign_tls = counts.foreign_tls()
    return result


def _imported_but_not_covered() -> tuple[str, ...]:
    if _switch.covers_other_clients:
        return ()
    return tuple(name for name in ("botocore", "httpx", "httpx2") if sys.modules.get(name))
