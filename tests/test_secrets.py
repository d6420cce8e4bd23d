"""A string is quoted only if it exists, or is named like a certificate or key file."""

import base64
import json
import logging
import pickle
import random
import traceback
from pathlib import Path

import pytest
from requests.adapters import HTTPAdapter

import cachedssl
from cachedssl import ClientCert

from .support import as_pkcs12, block, in_manager, mounted, pem


def base64_of(data):
    return base64.b64encode(data).decode()


SECRETS = {
    "a mark inside": lambda key: base64_of(b"\xef\xbb\xbf" + key),
    "a mark outside": lambda key: "\ufeff" + base64_of(key),
    "quotes": lambda key: f'"{base64_of(key)}"',
    "Python's repr": lambda key: repr(base64.b64encode(key)),
    "twice": lambda key: base64_of(base64.b64encode(key)),
    "cut at the front": lambda key: base64_of(key)[7:],
    "an assignment": lambda key: "KEY=" + base64_of(key),
    "a data URL": lambda key: "data:application/x-pem-file;base64," + base64_of(key),
    "a directory before it": lambda key: f"{Path.cwd()}/{base64_of(key)}",
    "a suffix behind it": lambda key: base64_of(key).rstrip("=") + ".pem",
    "padding and a suffix": lambda key: base64_of(key[40:72]) + ".key",
    "a suffix and a newline": lambda key: base64_of(key[40:72]) + ".key\n",
    "hex": lambda key: key.hex(),
    "hex with colons": lambda key: key[40:72].hex(":"),
    "hex with spaces": lambda key: key[40:72].hex(" "),
    "JSON": lambda key: json.dumps({"kty": "EC", "d": key[40:83].decode().replace("\n", "")}),
    "one line of it": lambda key: key.decode().splitlines()[2],
    "a Path": lambda key: Path(base64_of(key)),
}


def all_that_is_shown(make, caplog):
    caplog.set_level(logging.DEBUG)
    options = make()
    shown = [repr(options.get("cert"))]
    with pytest.raises(OSError) as raised:  # noqa: PT011
        cachedssl.get_context(**options)
    shown += traceback.format_exception(raised.type, raised.value, raised.tb)
    error = raised.value
    while error is not None:
        shown.append(repr(error))
        error = error.__context__
    return "".join([*shown, caplog.text, str(cachedssl.report())])


@pytest.mark.parametrize("place", ["cert", "key", "extra_ca"])
@pytest.mark.parametrize("form", SECRETS)
def test_a_key_in_place_of_a_path_is_not_shown(form, place, ca, leaf, bundle, caplog):
    secret = SECRETS[form](leaf.private_key_pem.bytes())
    options = {
        "cert": lambda: {"cert": ClientCert(secret)},
        "key": lambda: {"cert": ClientCert(pem(ca), secret)},
        "extra_ca": lambda: {"extra_ca": secret},
    }
    shown = all_that_is_shown(lambda: {"verify": bundle, **options[place]()}, caplog)
    tail = str(secret).replace(str(Path.cwd()), "")
    assert not any(tail[start : start + 16] in shown for start in range(len(tail) - 16))


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.b32encode])
def test_no_raw_key_passes_for_a_path(encode):
    rng = random.Random(0)
    for _ in range(3000):
        secret = encode(rng.getrandbits(256).to_bytes(32, "big")).decode().rstrip("=")
        assert secret[-16:] not in repr(ClientCert(secret))


@pytest.mark.parametrize("password", ["hunter2", "correct horse", "my.pass/word", "Winter2026!"])
def test_a_password_in_place_of_the_key_is_not_shown(password, leaf, write, bundle, caplog):
    whole = leaf.private_key_and_cert_chain_pem.bytes()
    for cert in (as_pkcs12(leaf), write(as_pkcs12(leaf), "client.p12"), write(whole, "client.pem")):
        options = {"verify": bundle, "cert": ClientCert(cert, password)}
        shown = all_that_is_shown(options.copy, caplog)
        assert password not in shown
        assert "password=" in shown


@pytest.mark.parametrize(
    "path",
    [
        "certs/a1B2c3D4e5F6g7.pem",
        "client.pem",
        "~/certs/my client (2).p12",
        "/run/secrets/kubernetes.io/serviceaccount/ca.crt",
        "/var/lib/kubelet/pods/0a1b2c3d-4e5f-6a7b-8c9d-0e1f2a3b4c5d/volumes/tls/tls.key",
        "/etc/pki/MyCompanyProductionRootCA2024/DigiCertGlobalRootG2.crt",
        "C:\\Users\\José\\Documents\\証明書.pfx",
        "${CERT_DIR}/client.key",
        "/tmp/tmpX7_a9Qz1/0123456789abcdef0123456789abcdef.cert",
        "/srv/2026-01-31T10:00:00/client.pem",
        "/mnt/env=prod/[eu]/client.KEY",
        "/etc/tls/*.crt",
        "file:///etc/tls/client.p12",
    ],
)
def test_a_mistyped_path_is_named(path, ca, bundle):
    assert path in repr(ClientCert(path))
    for options in (
        {"cert": ClientCert(path)},
        {"cert": ClientCert(pem(ca), path)},
        {"extra_ca": path},
    ):
        with pytest.raises(OSError, match="invalid path") as raised:
            cachedssl.get_context(bundle, **options)
        assert str(raised.value).endswith(path)


@pytest.mark.parametrize("form", ["{}\n", "{}\r\n", " {}", '"{}"', "'{}'\n"])
def test_a_path_with_something_left_around_it_is_named_with_that_cause(form, ca, bundle, write):
    for path in (str(write(pem(ca), "no-suffix")), "missing.pem"):
        given = form.format(path)
        for options in ({"cert": ClientCert(given)}, {"extra_ca": given}):
            with pytest.raises(OSError, match="invalid path") as raised:
                cachedssl.get_context(bundle, **options)
            assert str(raised.value).endswith(f"{path}, with quotes or white space around it")


@pytest.mark.parametrize(
    "form",
    [
        "{}\n",
        "client.p12:{}",
        "pkcs11:object=client;pin-value={}",
        "https://alice:{}@vault/client.pem",
        "https://vault/get?token={}&name=client.pem",
    ],
)
def test_a_password_beside_a_name_is_not_shown(form, bundle, caplog):
    options = {"verify": bundle, "cert": ClientCert(form.format("ses" + "ame"))}
    assert "sesame" not in all_that_is_shown(options.copy, caplog)


def test_a_file_with_a_name_like_a_key_loads_even_if_it_comes_later(leaf, bundle, write, tmp_path):
    name = "0123456789abcdef" * 4
    cert = ClientCert(str(tmp_path / name))
    assert name not in repr(cert)
    write(leaf.private_key_and_cert_chain_pem.bytes(), name)
    assert cachedssl.get_context(bundle, cert) is not cachedssl.get_context(bundle)
    assert name in repr(cert)


def test_a_stored_key_that_was_taken_for_a_path_is_data_now(leaf):
    secret = SECRETS["quotes"](leaf.private_key_and_cert_chain_pem.bytes())
    stored = ClientCert.__new__(ClientCert)
    stored.__setstate__({"cert": secret, "key": None, "password": None})
    assert pickle.loads(pickle.dumps(stored)) == ClientCert(secret.encode())


PLAIN_SECRETS = {
    "PEM": bytes.decode,
    "bytes": bytes,
    "a literal newline": lambda key: key.decode().replace("\n", "\\n"),
    "spaces": lambda key: key.decode().replace("\n", " "),
    "its body": lambda key: "".join(key.decode().splitlines()[1:-1]),
    "a short body": lambda key: "MC4CAQAwBQYDK2VwBCIEI" + "ab/" * 14 + "c",
    **SECRETS,
}


def test_no_line_of_a_key_passes_for_a_plain_path():
    rng = random.Random(0)
    for _ in range(500):
        line = base64_of(rng.getrandbits(384).to_bytes(48, "big"))
        with pytest.raises(OSError, match="not shown"):
            cachedssl.get_context(line)


@pytest.mark.parametrize("way", ["adapter", "install", "plain HTTP", "an adapter's own TLS"])
def test_a_key_given_as_cert_or_verify_is_not_shown(way, bundle, server, caplog):
    key = block("PRIVATE KEY", random.Random(0).getrandbits(1104).to_bytes(138, "big"))
    caplog.set_level(logging.DEBUG)
    base = HTTPAdapter if way == "install" else cachedssl.CachedSSLAdapter
    adapter = in_manager(base, assert_hostname=False)() if "own" in way else base()
    url = server.url.replace("https", "http") if way == "plain HTTP" else server.url
    with cachedssl.install(), mounted(adapter) as session:
        session.mount("http://", adapter)
        for name, form in PLAIN_SECRETS.items():
            if name in ("padding and a suffix", "a suffix and a newline", "hex with spaces"):
                continue  # These hold a few bytes of a key, and are as short as a file's name.
            secret = form(key)
            places = [{"cert": secret}, {"cert": (bundle, secret)}, {"verify": secret}]
            for arguments in places[: 2 if way == "plain HTTP" else 3]:
                with pytest.raises(OSError, match=r"path was expected.*ClientCert") as raised:
                    session.get(url, **{"verify": bundle, **arguments})
                error = raised.value
                shown = repr([error, error.__context__, caplog.text, cachedssl.report()])
                assert str(secret)[-60:-40] not in shown, name
    assert server.log == []


@pytest.mark.parametrize(
    "path",
    ["client", "/run/secrets/tls", "/Users/Alice/Projects/Company2024/Service/config/TLS/client"],
)
def test_an_ordinary_missing_path_is_named_as_on_stock(path, both, server, bundle):
    for arguments in ({"cert": path}, {"cert": (bundle, path)}, {"verify": path}):
        message = both(lambda s, given=arguments: s.get(server.url, **{"verify": bundle, **given}))
        assert message.endswith(f"invalid path: {path}")
