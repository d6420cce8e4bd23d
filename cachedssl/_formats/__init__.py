"""Reads and converts certificates and keys, from bytes to bytes. It sees no context and no file.

blocks.py says which parts of a PEM file OpenSSL loads, and der.py reads a few fields of a
certificate. The other modules are imported only for what OpenSSL does not take as it is.
"""
