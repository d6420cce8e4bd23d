"""Bytes to bytes. Nothing here sees a context or a file.

blocks.py says which parts of a file OpenSSL takes, and der.py reads the names in a CA directory.
The rest is imported only for what OpenSSL does not take as it is.
"""
