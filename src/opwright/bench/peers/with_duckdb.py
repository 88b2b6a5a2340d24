"""DuckDB as a peer."""

from collections.abc import Callable
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from opwright.backends.cpu.runtime.threads import get_num_threads
from opwright.core.parameters import Array

VERSION = duckdb.__version__
to_numpy = np.asarray


def query(sql: str, *, nan_to_null: bool = False, **columns: Array) -> Callable[[], tuple[Any, ...]]:
    """A call that runs `sql` on a table `t` of these columns, in DuckDB's own storage.

    It gives the Arrow columns of each statement in turn.
    """
    connection = duckdb.connect(config={"threads": get_num_threads()})
    given = pa.table({name: pa.array(x, from_pandas=nan_to_null) for name, x in columns.items()})
    connection.from_arrow(given).create("t")
    statements = sql.split(";")
    return lambda: tuple(column for each in statements for column in connection.sql(each).to_arrow_table().columns)
