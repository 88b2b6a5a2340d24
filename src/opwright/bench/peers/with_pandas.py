"""pandas as a peer."""

from typing import Any

import numpy as np
import pandas as pd

from opwright.core.parameters import Array

VERSION = pd.__version__
to_numpy = np.asarray


def as_series(x: Array) -> Any:
    return pd.Series(x, copy=False)


def as_frame(**columns: Array) -> Any:
    return pd.DataFrame(columns, copy=False)
