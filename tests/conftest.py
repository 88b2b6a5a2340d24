import signal

import pytest

import opwright as ow
from opwright.core.transforms import BROADCASTING

pytest.register_assert_rewrite("support")

# To an adaptor, every elementwise operator is like one of these.
ELEMENTWISE_SAMPLE = {
    "add",
    "astype",
    "bitwise_and",
    "clip",
    "divide",
    "gelu",
    "less",
    "power",
    "sqrt",
    "tanh",
    "where",
}


@pytest.fixture(autouse=True)
def default_thread_count():
    yield
    ow.set_num_threads(None)


def pytest_configure():
    # A shell's background job starts with Ctrl-C ignored, and so would the processes that tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the dtypes and seeds that CI has no time for")


@pytest.fixture(scope="session")
def exhaustive(pytestconfig):
    return pytestconfig.getoption("exhaustive")


def pytest_collection_modifyitems(config, items):
    """Without `--exhaustive`, leave out what the markers in pyproject.toml describe."""

    def is_extra(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        if item.get_closest_marker("samples_elementwise"):
            operator = ow.declaration(given["function"])
            return operator.batched == BROADCASTING and operator.name not in ELEMENTWISE_SAMPLE
        marks = item.iter_markers("exhaustive")
        return any(all(given[name] in values for name, values in mark.kwargs.items()) for mark in marks)

    if not config.getoption("exhaustive"):
        config.hook.pytest_deselected(items=[item for item in items if is_extra(item)])
        items[:] = [item for item in items if not is_extra(item)]
