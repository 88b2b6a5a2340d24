"""numpy_groupies as a peer. It works on NumPy arrays."""

import numpy as np
import numpy_groupies

VERSION = numpy_groupies.__version__
to_numpy = np.asarray
