"""report(): what cachedssl saved in this process, and where it could not help."""

from __future__ import annotations

import sys
from types import SimpleNamespace

from ._locking import lock
from ._reporting import counts
from ._reporting.counts import Bypass as Bypass  # Stored reports name these in this module.
from ._reporting.counts import Repeat as Repeat

# No dataclass, and no import that could make one: this module can be imported at exit, where
# running generated code makes the interpreter forget that it has to die of Ctrl-C.

_OTHER_CLIENTS = ("botocore", "httpx", "httpx2")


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
    forks = 0

    def __str__(self) -> str:
        headline = (
            f"cachedssl: {_many(self.loads, 'CA load')}, {self.loads_saved:,} saved "
            f"(an estimated {self.seconds_saved:.2f} s of CPU)"
        )
        lines = [headline, *self._summary(), *self._findings(), *self._blind_spots()]
        return "\n  ".join(lines)

    def _summary(self) -> list[str]:
        if self.connections_reused:
            return [f"Connections were reused {_many(self.connections_reused, 'time')}."]
        if any((self.loads_saved, self.bypassed, self.reloads, self.repeated)):
            return []
        if not self.loads:
            return ["It saw no HTTPS connection from requests or urllib3 in this process."]
        if self.loads > 1 or self._blind_spots():
            return []
        return ["There was nothing to save in what it saw: only one connection needed a load."]

    def _findings(self) -> list[str]:
        lines = []
        if self.reloads:
            lines.append(
                f"The cache is too small: {_many(self.evictions, 'eviction')} caused "
                f"{_many(self.reloads, 'load')}. Pass cache=ContextCache(maxsize=...) with room "
                "for every bundle and client certificate in use."
            )
        for difference, repeat in self.repeated.items():
            times = _many(repeat.count, "more time")
            lines.append(f"The same CAs were loaded {times}: {difference}. {repeat.remedy}")
        for reason, bypass in self.bypassed.items():
            details = filter(None, (bypass.source, bypass.host))
            times = _many(bypass.count, "time")
            lines.append(f"{reason} ({times}; {', '.join(details)}). {bypass.remedy}")
        for path in self.repaired:
            lines.append(f"{path} was repaired in memory. Plain requests would refuse it.")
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
                f"This process forked {_many(self.forks, 'time')}, and the children's work is not "
                "counted here. Call cachedssl.report() in a child to see it."
            )
        return lines


def report() -> Report:
    """A snapshot for the whole process, over every cache. Print it to read it."""
    result = Report(
        loads=0,
        loads_saved=0,
        seconds_saved=0.0,
        connections_reused=0,
        evictions=0,
        reloads=0,
        forks=0,
    )
    with lock:
        vars(result).update(counts.totals)
        bypasses, repeats = list(counts.bypasses.items()), list(counts.repeats.items())
        result.repaired = tuple(counts.repaired)
    result.bypassed = {reason: Bypass(**vars(bypass)) for reason, bypass in bypasses}
    result.repeated = {}
    for difference, repeat in repeats:
        if repeat.count > 1:  # Two contexts for one bundle are no pattern yet.
            result.repeated[difference] = Repeat(**vars(repeat))
    result.not_covered = ()
    if not counts.covers_other_clients:
        result.not_covered = tuple(name for name in _OTHER_CLIENTS if sys.modules.get(name))
    return result


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
