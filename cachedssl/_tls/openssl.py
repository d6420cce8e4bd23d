"""One load of CAs, with OpenSSL's refusal told from every other failure."""

from __future__ import annotations

import ssl

from .._errors import BadFile
from .disk import BEING_REPLACED, is_refusal, raise_unless_about_a_file


def try_load(context: ssl.SSLContext, name: str = "the CAs", **source: str | bytes) -> bool:
    """False only for OpenSSL's refusal of the content. Any other failure is raised."""
    try:
        context.load_verify_locations(**source)
    except BEING_REPLACED as error:
        raise BadFile(f"Cannot read {name}: {error.strerror}.", name) from None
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
