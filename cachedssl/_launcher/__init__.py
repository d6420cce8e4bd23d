"""The `cachedssl` command and cachedssl.auto. Neither imports ssl before the program does."""
