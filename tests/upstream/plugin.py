"""A pytest plugin that runs another project's tests under install()."""

import cachedssl


def pytest_addoption(parser):
    parser.addoption("--other-clients", action="store_true")


def pytest_configure(config):
    cachedssl.install(other_clients=config.getoption("--other-clients"))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(str(cachedssl.report()))
