"""The short adapter that people write instead. The README compares cachedssl with it."""

import functools

import certifi
from requests.adapters import HTTPAdapter
from urllib3.util.ssl_ import create_urllib3_context


@functools.lru_cache(maxsize=None)
def context_for(verify, cert):
    context = create_urllib3_context()
    context.load_verify_locations(certifi.where() if verify is True else verify)
    if cert:
        context.load_cert_chain(cert)
    return context


class HandWrittenAdapter(HTTPAdapter):
    def cert_verify(self, conn, url, verify, cert):
        conn.conn_kw["ssl_context"] = context_for(verify, cert)
        conn.cert_reqs, conn.ca_certs, conn.cert_file = "CERT_REQUIRED", None, None
