"""python -m cachedssl: runs another program with cachedssl on."""

from ._launcher.command import main

main()
