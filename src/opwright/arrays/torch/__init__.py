"""Running an operator on PyTorch tensors.

A plain call goes straight to the kernels, since PyTorch's dispatcher takes longer than a small kernel. A call
that PyTorch must see, to compile, trace or transform it, goes through the operator's `torch.library` entry.
"""

from typing import Any

import torch

from opwright.arrays.torch.routing import route
from opwright.core.operator import Operator


def call(operator: Operator, arguments: dict[str, Any], remember: object) -> Any:
    if torch.compiler.is_dynamo_compiling():
        from opwright.arrays.torch.traced import route_by_name

        return route_by_name(operator.name, arguments)
    return route(operator, arguments)
