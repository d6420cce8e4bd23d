"""python -m cachedssl: runs another program with cachedssl on."""

import os
import sys

if __name__ == "__main__":
    try:
        if sys.path[0] == os.getcwd():  # A module there must not hide one that we import.
            del sys.path[0]
    except OSError:  # The working directory was deleted, so Python has not put it there.
        pass

    from ._launcher.command import main, own_flags

    main(own_flags())
