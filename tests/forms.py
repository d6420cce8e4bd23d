"""The ways in which people save PEM, for the tests of CA files and of identities."""

import base64
import json
import logging
import textwrap

import cachedssl

from .support import (
    pem,
)

FORMS = {
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "glued": lambda text: text.replace("-\n-", "--").encode(),
    "indented": lambda text: ("ca.crt: |\n" + textwrap.indent(text, "    ")).encode(),
    "escaped": lambda text: text.replace("\n", "\\n").encode(),
    "escaped in .env": lambda text: b'export CA="' + text.replace("\n", "\\r\\n").encode() + b'"',
    "JSON": lambda text: json.dumps({"ca": text}).replace("/", "\\/").encode(),
    "one line": lambda text: text.replace("\n", " ").encode(),
    "old Mac": lambda text: text.replace("\n", "\r").encode(),
    "no newlines": lambda text: text.replace("\n", "").encode(),
    "double-spaced": lambda text: text.replace("\n", "\r\n\r\n").encode(),
    "UTF-32": lambda text: text.encode("utf-32"),
    "base64": lambda text: base64.b64encode(text.encode()),
    "base64 in lines": lambda text: base64.encodebytes(text.encode("utf-8-sig")),
    "base64 of UTF-16, quoted": lambda text: b'"%s"\n' % base64.b64encode(text.encode("utf-16")),
}


def commented(text, marker="# "):
    return textwrap.indent(text, marker)


def warnings_in(caplog):
    return [
        r.getMessage()
        for r in caplog.records
        if r.name == "cachedssl" and r.levelno >= logging.WARNING
    ]


def indented(ca):
    return textwrap.indent(pem(ca).decode(), "  ")


def anchors(*args, **kwargs):
    return set(cachedssl.get_context(*args, **kwargs).get_ca_certs(binary_form=True))
