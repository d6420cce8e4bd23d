"""pyOpenSSL and eventlet are cached, and truststore is left to stock."""

import pytest

from ..support import der, pem

INJECT = {
    "pyopenssl": "import urllib3.contrib.pyopenssl as p; p.inject_into_urllib3()",
    "truststore": "import truststore; truststore.inject_into_ssl()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}
INSTALL = "import cachedssl, requests; cachedssl.install()"
VERDICTS = """
    import requests, warnings
    warnings.simplefilter("ignore")
    for url in (URL, OTHER_URL, os.environ["MISNAMED_URL"]):
        print([trusts(requests, url, verify=verify) for verify in (CA, True, False, CA)])
"""
COUNT_PYOPENSSL_LOADS = """
    loads = []
    load = p.PyOpenSSLContext.load_verify_locations
    p.PyOpenSSLContext.load_verify_locations = lambda *a, **k: loads.append(a) or load(*a, **k)
"""


@pytest.mark.parametrize(
    ("stack", "is_warm"),
    [*((stack, False) for stack in INJECT), ("pyopenssl", True), ("truststore", True)],
)
def test_verdicts_are_stocks(stack, is_warm, script, serve, ca, other_bundle):
    misnamed = serve(ca.issue_cert("elsewhere.test")).url

    def run(*setup):
        warm = ["import requests; assert trusts(requests, URL)"] * is_warm
        order = [*setup, *warm, INJECT[stack]] if is_warm else [INJECT[stack], *setup]
        # truststore reads the system store from this variable.
        return script(*order, VERDICTS, SSL_CERT_FILE=other_bundle, MISNAMED_URL=misnamed)

    stock, ours = run(), run(INSTALL)
    assert ours.stdout == stock.stdout
    assert ours.stdout.startswith("[True, ")
    assert ours.stdout.endswith("[False, False, True, False]\n")
    said = [line for line in ours.stderr.splitlines() if "Not caching" in line]
    assert ["truststore" in line for line in said] == [True] * (stack == "truststore")


@pytest.mark.parametrize("stack", ["pyopenssl", "eventlet"])
def test_ten_connections_load_once_with_no_repair_and_no_sharing(stack, script, server, ca, write):
    script(
        INJECT[stack],
        COUNT_PYOPENSSL_LOADS if stack == "pyopenssl" else "count_loads()",
        """
        import cachedssl, requests
        from concurrent.futures import ThreadPoolExecutor
        cachedssl.install(share_connections=True)
        with ThreadPoolExecutor(5) as pool:
            assert all(pool.map(lambda _: trusts(requests, URL), range(10)))
        assert not trusts(requests, OTHER_URL)
        assert len(loads) == 1, loads

        def failure():
            try:
                requests.get(URL, verify=os.environ["DER"])
            except Exception as error:
                return type(error)
        ours = failure()
        cachedssl.uninstall()
        assert ours is failure() is not None
        """,
        DER=write(der(ca)),
    )
    assert len({seen["connection"] for seen in server.log}) == 10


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
        if trusts(session, URL, cert=cachedssl.ClientCert(*cert)):  # It is applied, or it raises.
            seen = session.get(URL, verify=CA, cert=cachedssl.ClientCert(*cert)).json()
            assert seen["client"] == "alice"
        """,
        CERT=cert,
        KEY=key,
    )


def test_pyopenssl_and_the_ssl_module_do_not_share_a_context(script):
    script(
        INSTALL,
        INJECT["pyopenssl"],
        """
        assert trusts(requests, URL) and cachedssl.cache_info().currsize == 1
        p.extract_from_urllib3()
        assert trusts(requests, URL) and cachedssl.cache_info().currsize == 2
        """,
    )


def test_an_adapters_truststore_context_is_left_to_stock(script, other_bundle):
    script(
        """
        import ssl, cachedssl, requests, truststore
        cachedssl.install()
        session = requests.Session()
        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        session.adapters["https://"].init_poolmanager(1, 1, ssl_context=context)
        assert trusts(session, URL) and not trusts(session, OTHER_URL)
        (reason,) = cachedssl.report().bypassed
        assert "truststore" in reason
        """
    )


@pytest.mark.parametrize("stack", ["truststore", "eventlet"])
def test_an_sdks_options_apply_under_the_hosts_stack(
    stack, script, serve, proxy, ca, client_ca, write
):
    script(
        INJECT[stack],
        """
        import ssl, cachedssl

        def configure(context):
            context.maximum_version = ssl.TLSVersion.TLSv1_2
            context.set_alpn_protocols(["x-test"])

        verify = os.environ["SSL_CERT_FILE"]
        sdk = cachedssl.Session(extra_ca=CA, configure=configure)
        seen = [sdk.get(URL, verify=verify).json() for _ in "ab"]
        assert seen[0] == seen[1] and (seen[0]["version"], seen[0]["alpn"]) == ("TLSv1.2", "x-test")
        assert not trusts(sdk, OTHER_URL, verify=verify)
        assert not trusts(sdk, os.environ["MISNAMED_URL"], verify=verify)
        assert not trusts(cachedssl.Session(), URL, verify=verify)
        if "truststore" in ssl.SSLContext.__module__:
            assert trusts(sdk, URL, verify=verify, proxies={"https": os.environ["TUNNEL"]})
            assert cachedssl.cache_info().currsize == 0
        """,
        SSL_CERT_FILE=write(pem(client_ca)),
        MISNAMED_URL=serve(ca.issue_cert("elsewhere.test")).url,
        TUNNEL=proxy("https").url,
    )


def test_under_pyopenssl_an_option_raises_before_anything_is_sent(script, server):
    script(
        INJECT["pyopenssl"],
        """
        import cachedssl, requests, ssl
        def tls_1_2(context):
            context.maximum_version = ssl.TLSVersion.TLSv1_2
        try:
            cachedssl.Session(configure=tls_1_2).get(URL, verify=CA)
        except requests.exceptions.SSLError as error:
            assert "cannot apply" in str(error) and "pyopenssl" in str(error), error
        """,
    )
    assert server.log == []


@pytest.mark.parametrize("stack", ["eventlet", "truststore", "gevent"])
def test_the_report_advises_other_clients_only_where_that_saves_loads(stack, script):
    result = script(
        {**INJECT, "gevent": "from gevent import monkey; monkey.patch_all()"}[stack],
        """
        import cachedssl
        from botocore.awsrequest import AWSRequest
        from botocore.httpsession import URLLib3Session

        def use_three_clients():
            for _ in range(3):
                assert URLLib3Session(verify=CA).send(AWSRequest("GET", URL).prepare()).content

        with cachedssl.install():
            use_three_clients()
            report = cachedssl.report()
        with cachedssl.install(other_clients=True):
            use_three_clients()
        assert "botocore" in report.not_covered
        print("other_clients" in str(report), cachedssl.report().loads_saved > report.loads_saved)
        """,
    )
    assert result.stdout == ("True True\n" if stack == "gevent" else "False False\n")
