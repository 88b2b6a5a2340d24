"""The backends, which run loops. No backend names an operator.

A backend for NumPy arrays is a module with:

- `prepare(loop, inputs, out)`, which plans for the layouts of these arrays and returns a step; `out` is the
  caller's own result array, or None. The step takes `loop.inputs` in order, then the outputs. Outputs are dense
  and overlap no input, except that a scatter's output may be its target itself, in any layout. Where only the
  data can tell an output's size, the step takes just the inputs, and returns a tuple of the outputs.
  A CPU step whose job returns 1 may be run again from its start, so until then it must leave its inputs unchanged.
- `allocator(spec)`, which returns a function that makes an output.
"""

from collections.abc import Callable

Step = Callable[..., object]
