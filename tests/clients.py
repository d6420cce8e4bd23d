"""Other libraries' clients behind one interface, and the checks that hold for each of them."""

import http.client
import json
import ssl
import urllib.request

import pytest

import cachedssl

from .support import pem, self_signed, together


class HTTPClient:
    """Each call of `get` is a new connection, with the context that was made here."""

    def __init__(self, server):
        self.connection = http.client.HTTPSConnection("localhost", server.port, timeout=30)
        self.context = self.connection._context

    def get(self):
        try:
            self.connection.request("GET", "/")
            return json.load(self.connection.getresponse())
        finally:
            self.connection.close()


def urlopen(url, **proxies):
    """With a new opener, since Python 3.12 keeps the first one's context for good."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    with opener.open(url, timeout=30) as response:
        return json.load(response)


def verdict(action):
    """What the server saw of the client's TLS, or the type of the exception and of its cause."""
    try:
        seen = action()
    except Exception as error:
        return type(error).__name__, type(error.__cause__ or error.__context__).__name__
    return {name: seen[name] for name in ("client", "version", "cipher", "alpn")}


def is_success(result):
    return isinstance(result, dict)


def is_plain(context):
    return type(context) is ssl.SSLContext and "wrap_socket" not in vars(context)


def as_plain(scenario):
    """Runs it without cachedssl, and then twice with it: on a miss and on a hit."""
    plain = scenario()
    with cachedssl.install(other_clients=True):
        assert [scenario(), scenario()] == [plain, plain]
    return plain


NO_TLS_1_3 = ssl.OP_NO_TLSv1_3
WRITES = {
    "another CA": lambda context, files: context.load_verify_locations(files["other"]),
    "a CA from memory": lambda context, files: context.load_verify_locations(cadata=files["text"]),
    "an identity": lambda context, files: context.load_cert_chain(*files["alice"]),
    "a version": lambda context, _: setattr(context, "maximum_version", ssl.TLSVersion.TLSv1_2),
    "CRL checks": lambda context, _: setattr(context, "verify_flags", ssl.VERIFY_CRL_CHECK_LEAF),
    "a security level": lambda context, _: context.set_ciphers("DEFAULT:@SECLEVEL=5"),
    "an option": lambda context, _: setattr(context, "options", context.options | NO_TLS_1_3),
    "a CA, by the class": lambda c, files: ssl.SSLContext.load_verify_locations(c, files["other"]),
    "ciphers, by the class": lambda c, _: ssl.SSLContext.set_ciphers(c, "AES128-SHA:@SECLEVEL=5"),
    "a wrapper": lambda context, _: vars(context).update(wrap_socket=None, wrap_bio=None),
    "its classes": lambda context, _: vars(context).update(sslsocket_class=0, sslobject_class=0),
}


class EveryClient:
    """A subclass has a fixture `new`: new(server) is a client that trusts the file `bundle`."""

    def test_one_load_and_the_same_verdicts(self, new, server, other_server, serve, ca, loads):
        servers = server, other_server, serve(ca.issue_cert("elsewhere.test"))
        results = as_plain(lambda: [verdict(new(each).get) for each in servers])
        assert list(map(is_success, results)) == [True, False, False]
        assert len(loads) == 3 + 1

    def test_threads_share_one_load(self, new, server, loads):
        with cachedssl.install(other_clients=True):
            results = together(8, lambda number: verdict(new(server).get))
        assert all(map(is_success, results))
        assert len(loads) == 1

    @pytest.mark.filterwarnings("ignore:ssl.OP_NO_SSL")
    @pytest.mark.parametrize("when", ["before", "after"])
    @pytest.mark.parametrize("change", WRITES)
    def test_a_write_changes_that_client_alone(
        self, new, change, when, server, other_server, other_ca, other_bundle, identity
    ):
        files = {"other": other_bundle, "text": pem(other_ca).decode(), "alice": identity("alice")}

        def scenario():
            changed, earlier = [new(server), new(other_server)], [new(server), new(other_server)]
            for client in changed:
                if when == "after":
                    verdict(client.get)
                WRITES[change](client.context, files)
            clients = [*changed, *earlier, new(server), new(other_server)]
            return [verdict(client.get) for client in clients]

        results = as_plain(scenario)
        assert results[:2] != results[2:4] == results[4:]
        assert list(map(is_success, results[4:])) == [True, False]

    @pytest.mark.parametrize("is_written_to", [False, True])
    @pytest.mark.parametrize("change", ["rewritten", "deleted"])
    def test_a_file_that_changes_after_the_client_was_made(
        self, new, change, is_written_to, server, other_server, ca, other_ca, write, tmp_path
    ):
        def scenario():
            write(pem(ca), "bundle.pem")
            unused, used = [new(server), new(other_server)], [new(server), new(other_server)]
            results = [verdict(client.get) for client in used]
            if change == "deleted":
                (tmp_path / "bundle.pem").unlink()
            else:
                write(pem(other_ca), "bundle.pem")
            for client in unused + used:
                if is_written_to:
                    client.context.maximum_version = ssl.TLSVersion.TLSv1_2
                results.append(verdict(client.get))
            return [*results, verdict(lambda: new(server).get())]

        results = as_plain(scenario)
        assert (is_success(results[0]), is_success(results[-1])) == (True, False)

    @pytest.mark.parametrize("content", [b"", b"text", b"\x30\x82"])
    def test_a_bad_file_fails_as_it_would(self, new, content, server, write):
        write(content, "bundle.pem")
        assert not is_success(as_plain(lambda: verdict(lambda: new(server).get())))

    def test_nothing_is_repaired(self, new, server, ca, write):
        write(pem(ca).decode().encode("utf-16"), "bundle.pem")
        assert not is_success(as_plain(lambda: verdict(lambda: new(server).get())))
        assert cachedssl.report().repaired == ()

    def test_its_context_reads_as_a_plain_one(self, new, server):
        def scenario():
            client = new(server)
            client.get()
            context = client.context
            names = "options", "verify_flags", "verify_mode", "check_hostname", "minimum_version"
            values = [getattr(context, name) for name in (*names, "post_handshake_auth")]
            return type(context), values, context.get_ca_certs()

        assert len(as_plain(scenario)[2]) == 1

    def test_it_is_off_by_default_and_after_uninstall(self, new, server):
        with cachedssl.install():
            assert is_plain(new(server).context)
        cachedssl.install(other_clients=True)
        kept = new(server)
        assert not is_plain(kept.context)
        cachedssl.uninstall()
        cachedssl.cache_clear()
        assert is_plain(new(server).context)
        assert is_success(verdict(kept.get))

    def test_the_report_counts_its_loads(self, new, server, loads):
        with cachedssl.install(other_clients=True):
            clients = [new(server) for _ in range(4)]
            assert all(is_success(verdict(client.get)) for client in clients)
            clients[-1].context.set_ciphers("DEFAULT")
            report = cachedssl.report()
        assert report.loads == len(loads) == 2
        assert (report.loads_saved, report.not_covered) == (2, ())

    def test_a_write_that_is_undone_costs_no_load(self, new, server, loads):
        with cachedssl.install(other_clients=True):
            client = new(server)
            client.context.check_hostname = not client.context.check_hostname
            client.context.check_hostname = not client.context.check_hostname
            client.context.label = "ours"
            assert is_success(verdict(client.get))
        assert len(loads) == 1

    @pytest.mark.parametrize("member", ["__new__", "wrap", "_wrap"])
    @pytest.mark.parametrize("is_warm", [False, True])
    def test_a_patch_of_the_class_decides_while_it_lasts(
        self, new, member, is_warm, server, other_server, identity, monkeypatch
    ):
        def both(clients=None):
            return [verdict(each.get) for each in clients or (new(server), new(other_server))]

        def scenario():
            cachedssl.cache_clear()
            earlier = [new(server), new(other_server)] if is_warm else None
            with monkeypatch.context() as patch:
                patch_context_class(patch, member, alice)
                during = [both(), both(earlier)]
                assert is_warm or cachedssl.cache_info().currsize == 0
            return [*during, both()]

        alice = identity("alice")
        during, _, after = as_plain(scenario)
        assert during != after
        assert (after[0]["client"], is_success(after[1])) == (None, False)
        assert "has replaced SSLContext." in str(cachedssl.report())

    @pytest.mark.parametrize("change", ["adds", "swaps", "drops"])
    def test_what_a_patched_loader_does_is_not_kept(
        self, new, change, serve, write, bundle, monkeypatch
    ):
        right, wrong = self_signed(), self_signed()
        servers = serve(right), serve(wrong)
        write(right.cert_chain_pems[0].bytes(), "bundle.pem")
        extra = write(wrong.cert_chain_pems[0].bytes())
        loaded = {"adds": [bundle, extra], "swaps": [extra], "drops": []}[change]

        def scenario():
            cachedssl.cache_clear()
            results = []
            for paths[:] in (loaded, [bundle]):
                results.append([is_success(verdict(new(each).get)) for each in servers])
            return results

        paths = []
        patch_loaders(monkeypatch, paths)
        assert as_plain(scenario) == [[bundle in loaded, extra in loaded], [True, False]]

    def test_a_class_that_is_put_on_its_context_decides(self, new, server):
        class Pinned(ssl.SSLContext):
            def wrap_socket(self, *args, **kwargs):
                raise ssl.SSLError("the pin does not match")

            wrap_bio = wrap_socket

        def scenario():
            pinned, other = new(server), new(server)
            pinned.context.__class__ = Pinned
            return [is_success(verdict(client.get)) for client in (pinned, other)]

        assert as_plain(scenario) == [False, True]

    def test_a_self_signed_server_loads_once(self, new, serve, server, write, either_loads):
        certificate = self_signed()
        write(certificate.cert_chain_pems[0].bytes(), "bundle.pem")
        servers = serve(certificate), server
        assert as_plain(lambda: [is_success(verdict(new(s).get)) for s in servers]) == [True, False]
        assert len(either_loads) == 2 + 1


def patch_loaders(monkeypatch, paths):
    """Whatever is asked for, the files in the list `paths` are loaded."""

    def load(context, *args, **kwargs):
        for path in paths:
            ssl.SSLContext.__base__.load_verify_locations(context, path)

    for name in ("load_verify_locations", "load_default_certs"):
        monkeypatch.setattr(ssl.SSLContext, name, load)


def patch_context_class(patch, member, identity):
    """Each patch changes what a client does. The servers' own contexts are left as they are."""
    cls, native = ssl.SSLContext, ssl.SSLContext.__base__

    def new(subclass, *args, new=cls.__new__, **kwargs):
        context = new(subclass, *args, **kwargs)
        native.load_cert_chain(context, *identity)
        return context

    def capping(wrap):
        def patched(context, *args, **kwargs):
            if context.protocol != ssl.PROTOCOL_TLS_SERVER:
                context.maximum_version = ssl.TLSVersion.TLSv1_2
            return wrap(context, *args, **kwargs)

        return patched

    if member == "__new__":
        patch.setattr(cls, "__new__", staticmethod(new))
    elif member == "wrap":
        for name in ("wrap_socket", "wrap_bio"):
            patch.setattr(cls, name, capping(getattr(cls, name)))
    else:
        for name in ("_wrap_socket", "_wrap_bio"):
            patch.setattr(cls, name, capping(getattr(cls, name)))
