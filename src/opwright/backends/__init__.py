"""The backends, which run loops. No backend names an operator.

A backend for NumPy arrays is a module with:

- `prepare(loop, inputs)`, which plans for the layouts of these arrays and returns a step. The step takes
  `loop.inputs` in order, then the outputs. Outputs are dense and overlap no input, except that a scatter's
  output may be its target, the very same object, in any layout.
- `allocator(spec)`, which returns a function that makes an output.
"""

from collections.abc import Callable

Step = Callable[..., object]
