"""A pytest plugin that runs urllib3's tests under install()."""

import cachedssl


def pytest_configure():
    cachedssl.install()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(str(cachedssl.report()))
