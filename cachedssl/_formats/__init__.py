"""Reads what OpenSSL does not take as it is. A sound PEM file needs none of this."""
