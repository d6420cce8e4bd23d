"""pyOpenSSL and truststore."""

import pytest

INJECT = {
    "pyopenssl": "import urllib3.contrib.pyopenssl as p; p.inject_into_urllib3()",
    "truststore": "import truststore; truststore.inject_into_ssl()",
}
INSTALL = "import cachedssl, requests; cachedssl.install()"
VERDICTS = """
    import requests, warnings
    warnings.simplefilter("ignore")
    for url in (URL, OTHER_URL):
        print([trusts(requests, url, verify=verify) for verify in (CA, True, False, CA)])
"""


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("stack", INJECT)
def test_verdicts_are_stocks_and_the_log_says_why_once(stack, is_warm, script, other_bundle):
    def run(*setup):
        warm = ["import requests; assert trusts(requests, URL)"] * is_warm
        order = [*setup, *warm, INJECT[stack]] if is_warm else [INJECT[stack], *setup]
        # truststore reads the system store from this variable.
        return script(*order, VERDICTS, SSL_CERT_FILE=other_bundle)

    stock, ours = run(), run(INSTALL)
    assert ours.stdout == stock.stdout
    assert "False" in ours.stdout
    (line,) = (line for line in ours.stderr.splitlines() if "Not caching" in line)
    assert stack in line


@pytest.mark.parametrize("stack", INJECT)
def test_one_session_keeps_trusts_and_identities_apart(stack, script, identity):
    cert, key = identity("alice")
    script(
        INJECT[stack],
        """
        import cachedssl
        session = cachedssl.Session()
        assert trusts(session, OTHER_URL, verify=False)
        assert not trusts(session, OTHER_URL)
        cert = os.environ["CERT"], os.environ["KEY"]
        assert session.get(URL, verify=CA, cert=cert).json()["client"] == "alice"
        assert session.get(URL, verify=CA).json()["client"] is None
        assert not trusts(cachedssl.Session(extra_ca=CA), URL)
        assert cachedssl.cache_info().currsize == 0
        """,
        CERT=cert,
        KEY=key,
    )


def test_caching_resumes_when_pyopenssl_is_taken_out(script):
    script(
        INSTALL,
        INJECT["pyopenssl"],
        """
        assert trusts(requests, URL) and cachedssl.cache_info().currsize == 0
        p.extract_from_urllib3()
        assert trusts(requests, URL) and cachedssl.cache_info().currsize == 1
        """,
    )
