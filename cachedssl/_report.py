"""report(): what cachedssl saved in this process, and where it could not help."""

from __future__ import annotations

from dataclasses import dataclass, field

from . import _events
from ._locking import lock


@dataclass(frozen=True)
class Bypass:
    count: int
    source: str  # The adapter's or connection's class.
    host: str
    remedy: str


@dataclass(frozen=True)
class Report:
    loads: int = 0
    loads_saved: int = 0
    seconds_saved: float = 0.0
    connections_reused: int = 0
    evictions: int = 0
    reloads: int = 0
    bypassed: dict[str, Bypass] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [
            f"cachedssl: {_many(self.loads, 'CA load')}, {self.loads_saved:,} saved "
            f"(an estimated {self.seconds_saved:.2f} s)"
        ]
        if self.connections_reused:
            lines.append(f"Connections were reused {_many(self.connections_reused, 'time')}.")
        elif not (self.loads or self.loads_saved or self.bypassed):
            lines.append("It saw no HTTPS connection from requests or urllib3 in this process.")
        elif not (self.loads_saved or self.bypassed or self.reloads):
            lines.append("There was nothing to save: no two connections needed the same load.")
        if self.reloads:
            lines.append(
                f"The cache is too small: {_many(self.evictions, 'eviction')} caused "
                f"{_many(self.reloads, 'load')}. Pass cache=ContextCache(maxsize=...) with room "
                "for every bundle and client certificate in use."
            )
        lines += (
            f"{reason} ({_many(bypass.count, 'time')}; {bypass.source}, {bypass.host}). "
            f"{bypass.remedy}"
            for reason, bypass in self.bypassed.items()
        )
        return "\n  ".join(lines)


def report() -> Report:
    """A snapshot for the whole process, over every cache. Print it to read it."""
    with lock:
        totals: dict[str, object] = dict(_events.totals)
        totals["bypassed"] = {reason: Bypass(*row) for reason, row in _events.bypasses.items()}
    return Report(**totals)  # type: ignore[arg-type]


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
