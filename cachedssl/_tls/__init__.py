"""Builds and keeps SSLContexts. Nothing here knows of requests, urllib3 or connections."""
