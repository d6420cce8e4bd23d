"""report(): what cachedssl saved in this process, and where it could not help."""

from __future__ import annotations

import sys
from types import SimpleNamespace

# No dataclass, and no import that could make one: this module can be imported at exit, where
# running generated code makes the interpreter forget that it has to die of Ctrl-C.


class Bypass(SimpleNamespace):
    count: int
    source: str  # The adapter's or connection's class.
    host: str
    remedy: str


class Report(SimpleNamespace):
    loads: int
    loads_saved: int
    seconds_saved: float
    connections_reused: int
    evictions: int
    reloads: int
    bypassed: dict[str, Bypass]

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
    counts = dict.fromkeys(
        ("loads", "loads_saved", "connections_reused", "evictions", "reloads"), 0
    )
    result = Report(**counts, seconds_saved=0.0, bypassed={})
    if events := sys.modules.get("cachedssl._events"):  # Without it, nothing has happened.
        with events.lock:
            vars(result).update(events.totals)
            for reason, (count, source, host, remedy) in events.bypasses.items():
                result.bypassed[reason] = Bypass(
                    count=count, source=source, host=host, remedy=remedy
                )
    return result


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
