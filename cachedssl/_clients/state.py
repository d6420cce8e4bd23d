"""What the hooks consult. One that another patch has covered stays in place while this is off."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._tls.cache import ContextCache

is_on = False
cache: ContextCache | None = None  # None stands for the process-wide one.
