"""An operator that is declared with no `lower`."""

import numpy as np
import pytest
from typer.testing import CliRunner

import opwright as ow
from opwright.cli.main import app
from opwright.core.registry import FUNCTIONS

T = ow.DTypeVar("float16 float32")


@pytest.fixture(scope="module")
def cube_root():
    @ow.operator(
        inputs={"x": T},
        outputs={"y": T},
        shape=lambda x: x.shape,
        oracle=lambda x: np.cbrt(x),
        cases=[ow.case((3, 9)), ow.refused(np.int8([1]), raises=ow.DTypeError)],
    )
    def cube_root(x, *, out=None):
        """The cube root."""

    yield cube_root
    del FUNCTIONS["cube_root"]


def test_its_oracle_answers_for_numpy_arrays(cube_root):
    ow.testing.check_operator(cube_root)
    out = np.empty(2, np.float16)
    assert cube_root(np.float16([8, -27]), out=out) is out and out.tolist() == [2, -3]
    with pytest.raises(ow.DTypeError, match="cube_root: out has dtype float16"):
        cube_root(np.float32([8, 1]), out=out)


def test_it_says_that_it_has_no_kernels(cube_root):
    with pytest.raises(ow.OpError, match=r"cube_root: the operator has no kernels.*outside graphs and fused"):
        ow.fuse(cube_root)(np.float32([8]))


def test_it_has_tables_and_cann_files(cube_root, tmp_path):
    table = tmp_path / "table.csv"
    export = "cann", "export", "CubeRoot", "--out", tmp_path / "cann"
    for command in (("cases", "cube_root", "--count", 8, "--out", table), ("test", table), export):
        result = CliRunner().invoke(app, list(map(str, command)))
        assert result.exit_code == 0, result.output
