"""An operator in a file of your own.

PYTHONPATH=examples opwright --import my_operator ops log_sigmoid
"""

import numpy as np

import opwright as ow
from opwright.scalar import function, logarithm


def exact(x):
    return -np.logaddexp(0, -x)


@function(exact)
def formula(x):
    return -logarithm.softplus(-x)


@ow.real_function(formula, exact, lambda grad, x: grad * ow.sigmoid(ow.negative(x)), ulps=3)
def log_sigmoid(x, *, out=None):
    """log(sigmoid(x)), which stays finite where the sigmoid underflows."""
