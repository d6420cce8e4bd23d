"""get_context() in aiohttp and httpx."""

import asyncio

import aiohttp
import httpx
import pytest

import cachedssl

from ..support import stock_fails_to_load


def with_httpx(url, context):
    return httpx.get(url, verify=context).json()


def with_aiohttp(url, context):
    async def get():
        async with aiohttp.ClientSession() as session, session.get(url, ssl=context) as response:
            return await response.json(content_type=None)

    return asyncio.run(get())


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # asyncio closes TLS after the loop ends.
@pytest.mark.parametrize("get", [with_httpx, with_aiohttp])
def test_chain_and_name_are_checked(get, server, other_server, serve, ca, bundle, identity):
    context = cachedssl.get_context(bundle, identity("alice"))
    assert [get(url, context)["client"] for url in (server.url, server.ip_url)] == ["alice"] * 2
    for refused in (other_server, serve(ca.issue_cert("elsewhere.test"))):
        with pytest.raises((httpx.ConnectError, aiohttp.ClientSSLError), match="VERIFY_FAILED"):
            get(refused.url, context)


@stock_fails_to_load  # httpx leaves its socket to the collector too.
def test_http2_needs_its_alpn_list_set_in_advance(server, bundle):
    with httpx.Client(verify=cachedssl.get_context(bundle), http2=True) as client:
        with pytest.raises(RuntimeError, match="set_alpn_protocols"):
            client.get(server.url)
