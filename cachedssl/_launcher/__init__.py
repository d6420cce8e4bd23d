"""python -m cachedssl and cachedssl.auto. Neither imports ssl before the program does."""
