"""The names that `import opwright as ow` offers."""

from collections.abc import Callable

from opwright.arrays.deferred import deferred_index_checks
from opwright.arrays.groups import Groups
from opwright.arrays.ndarray import with_backend
from opwright.backends.cpu.runtime.threads import get_num_threads, set_num_threads
from opwright.core.cases import case, example, refused
from opwright.core.composite import composite
from opwright.core.errors import ArgumentTypeError, DTypeError, IndexRangeError, OpError, ShapeError
from opwright.core.function import declaration, operator
from opwright.core.parameters import DTypeVar, Input, Output
from opwright.core.spec import Spec
from opwright.graph.graph import Graph
from opwright.graph.tracing import fuse
from opwright.models.loading import load
from opwright.ops import builtin_functions
from opwright.ops.elementwise.declaring import elementwise, real_function

_TOOLS: tuple[Callable[..., object], ...] = (
    *(get_num_threads, set_num_threads, with_backend, deferred_index_checks),
    *(Graph, Groups, fuse, load),
    *(OpError, ArgumentTypeError, DTypeError, IndexRangeError, ShapeError),
    *(operator, composite, elementwise, real_function, declaration),
    *(DTypeVar, Input, Output, Spec, case, example, refused),
)
PUBLIC: dict[str, object] = {item.__name__: item for item in (*builtin_functions(), *_TOOLS)}
