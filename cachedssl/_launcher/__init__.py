"""python -m cachedssl. It imports neither ssl, urllib3 nor requests before the program does."""
