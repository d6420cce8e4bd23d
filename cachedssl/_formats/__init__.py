"""Bytes to bytes, for what OpenSSL does not take as it is. It never sees a context or a file."""
