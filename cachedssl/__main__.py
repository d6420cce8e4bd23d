"""python -m cachedssl: runs another program with cachedssl on."""

import os
import sys

if __name__ == "__main__":
    # `python -m` puts the working directory first on the path, where a module of the program's
    # could hide one that we import.
    try:
        if sys.path[0] == os.getcwd():
            del sys.path[0]
    except OSError:  # The working directory was deleted, so Python has not put it there.
        pass

    from ._launcher.command import main, own_flags

    main(own_flags())
