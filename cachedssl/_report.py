"""report(): what cachedssl saved in this process, and where it could not help."""

from __future__ import annotations

from types import SimpleNamespace

from ._locking import lock
from ._reporting import counts
from ._reporting.counts import Bypass as Bypass  # Stored reports name it in this module.

# No dataclass, and no import that could make one: this module can be imported at exit, where
# running generated code makes the interpreter forget that it has to die of Ctrl-C.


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
    result = Report(
        loads=0, loads_saved=0, seconds_saved=0.0, connections_reused=0, evictions=0, reloads=0
    )
    with lock:
        vars(result).update(counts.totals)
        result.bypassed = {
            reason: Bypass(**vars(bypass)) for reason, bypass in list(counts.bypasses.items())
        }
    return result


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
