"""Builds and keeps SSLContexts. Nothing here knows of requests or of connections."""
