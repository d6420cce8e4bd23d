"""python -m cachedssl: runs another program with cachedssl on."""

import os
import sys

if sys.path[0] == os.getcwd():  # A module there must not hide one that the launcher imports.
    del sys.path[0]

from ._launcher.command import main, own_flags

main(own_flags())
