import shutil

import pytest
from cann.support import FIXTURES


@pytest.fixture
def scale(tmp_path):
    """A copy of one clean operator in all five formats."""
    return shutil.copytree(FIXTURES / "scale", tmp_path / "scale")
