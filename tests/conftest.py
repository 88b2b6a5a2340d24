import pytest

import opwright as ow


@pytest.fixture(autouse=True)
def default_thread_count():
    yield
    ow.set_num_threads(None)
