"""flox as a peer. It works on NumPy arrays."""

import flox
import numpy as np

VERSION = flox.__version__
to_numpy = np.asarray
