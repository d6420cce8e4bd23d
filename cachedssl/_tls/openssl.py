"""One load of CAs, with OpenSSL's refusal told from every other failure."""

from __future__ import annotations

import ssl

from .._errors import BadFile
from .disk import is_refusal, raise_unless_about_a_file


def try_load(context: ssl.SSLContext, **source: str | bytes) -> bool:
    """False only for OpenSSL's refusal of the content. Any other failure is raised."""
    try:
        context.load_verify_locations(**source)
    except FileNotFoundError as error:  # It has just been rotated away.
        raise BadFile(f"Cannot read {source['cafile']!s}: {error.strerror}.") from None
    except OSError as error:
        if is_refusal(error):
            return False
        raise_unless_about_a_file(error)
        raise
    return True


def certificate_count(context: ssl.SSLContext) -> int | None:
    try:
        return context.cert_store_stats()["x509"]
    except (AttributeError, NotImplementedError):  # pyOpenSSL's and truststore's do not say.
        return None
