"""report(): what cachedssl saved in this process, and where it could not help."""

from __future__ import annotations

import sys
from types import SimpleNamespace

from . import _switch
from ._diagnostics import counts
from ._diagnostics.counts import Bypass as Bypass  # Stored reports name it in this module.
from ._diagnostics.counts import many
from ._locking import lock

_COUNTS = ("loads", "loads_saved", "connections_reused", "evictions", "reloads", "forks")
_OTHER_CLIENTS = ("botocore", "httpx", "httpx2")
_IS_OFF = "CACHEDSSL_DISABLE has turned it off."
_SAW_NOTHING = (
    "It saw no HTTPS connection in this process. The work may be in child processes: "
    "--children covers them, and --verbose shows what each one saves."
)
_NO_ISOLATION = "Open connections there go on with the CAs and client certificate that they had."
_SCOPE = (
    "This report sees only the libraries that cachedssl covers. --trace-loads finds every load."
)


class Repeat(SimpleNamespace):
    """One reason for loading the same CAs again."""

    count: int
    remedy: str


class Report(SimpleNamespace):
    """What report() returns. Print it to read it."""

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

    def __str__(self) -> str:
        headline = counts.headline(self.__dict__)
        lines = [headline, *self._summary(), *self._findings(), *self._blind_spots(), _SCOPE]
        return "\n  ".join(lines)

    def _summary(self) -> list[str]:
        if self.connections_reused:
            return [f"Connections were reused {many(self.connections_reused, 'time')}."]
        if any((self.loads_saved, self.bypassed, self.reloads, self.repeated)):
            return []
        if _switch.is_disabled():
            return [_IS_OFF]
        if not (self.loads or self._has_connected):
            return [_SAW_NOTHING]
        if self.loads > 1 or self._blind_spots():
            return []
        return ["There was nothing to save in what it saw: at most one connection needed a load."]

    def _findings(self) -> list[str]:
        lines = []
        if self.reloads:
            lines.append(
                f"The cache is too small: {many(self.evictions, 'eviction')} caused "
                f"{many(self.reloads, 'load')}. Give --cache-size or ContextCache(maxsize=...) "
                "room for every bundle and client certificate in use."
            )
        for difference, repeat in self.repeated.items():
            times = many(repeat.count, "more time")
            lines.append(f"The same CAs were loaded {times}: {difference}. {repeat.remedy}")
        for reason, bypass in self.bypassed.items():
            details = filter(None, (bypass.source, bypass.host))
            times = many(bypass.count, "time")
            lines.append(f"{reason} ({times}; {', '.join(details)}). {bypass.remedy}")
        for path in self.repaired:
            lines.append(f"{path} was repaired in memory. Plain requests would refuse it.")
        if self.not_isolated:
            lines.append(f"No isolation for {', '.join(self.not_isolated)}. {_NO_ISOLATION}")
        return lines

    def _blind_spots(self) -> list[str]:
        lines = []
        if self.not_covered:
            lines.append(
                f"Imported but not covered: {', '.join(self.not_covered)}. Each new client loads "
                "its CAs again, and these figures may miss that. "
                "Use install(other_clients=True) or --other-clients."
            )
        if self.forks:
            lines.append(
                f"This process forked {many(self.forks, 'time')}, and the children's work is not "
                "counted here. Use --verbose, or call cachedssl.report() in a child."
            )
        return lines


def report() -> Report:
    """A snapshot for the whole process, over every cache. Print it to read it."""
    with lock:
        totals = counts.totals
        result = Report(**{name: totals[name] for name in _COUNTS})
        result.seconds_saved = float(totals["seconds_saved"])
        result.bypassed = {why: Bypass(**vars(each)) for why, each in list(counts.bypasses.items())}
        result.repaired, result.not_isolated = tuple(counts.repaired), tuple(counts.not_isolated)
        result._has_connected = bool(totals["connections"])
        repeat = Repeat(count=totals["repeats"], remedy=counts.AVOID_REPEATS)
    # Two contexts for one bundle are no pattern yet.
    result.repeated = {counts.WHY_REPEATED: repeat} if repeat.count > 1 else {}
    uncovered = () if _switch.covers_other_clients else _OTHER_CLIENTS
    result.not_covered = tuple(filter(sys.modules.get, uncovered))
    return result
