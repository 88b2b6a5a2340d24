"""Choosing the strategy for each pooling loop."""

from collections.abc import Sequence

from opwright.backends import Step
from opwright.backends.cpu.pooling import separable, short_rows, small_planes, unrolled
from opwright.backends.cpu.pooling.channels_last import with_channels_last
from opwright.backends.cpu.pooling.planes import on_one_axis, planes_of
from opwright.backends.meta import Meta
from opwright.loops.pooling import WindowArgmax, WindowLoop, WindowPut, WindowReduce, WindowSpread, WindowTake


def _prepare(loop: WindowLoop, inputs: Sequence[Meta]) -> Step:
    lengths = [each.width if isinstance(loop, WindowSpread) else each.count for each in loop.windows]
    has_no_result = not all((loop.outer, *lengths, loop.inner))
    if has_no_result or not (loop.source.size or isinstance(loop, WindowReduce | WindowSpread)):
        return lambda *arrays: None
    if isinstance(loop, WindowReduce) and loop.skip_nan:
        return separable.prepare_pool(loop, planes_of(loop), inputs[0])
    if small_planes.suits(loop):
        return small_planes.prepare(loop, inputs)
    planes = planes_of(loop)
    if isinstance(loop, WindowSpread):
        return separable.prepare_spread(loop, planes, inputs[0])
    if not isinstance(loop, WindowReduce):
        return separable.prepare_argmax(loop, planes, inputs)
    if form := unrolled.form_for(loop, planes):
        return (short_rows if short_rows.suits(loop, planes, form) else unrolled).prepare(loop, planes, form, inputs[0])
    return separable.prepare_pool(loop, planes, inputs[0])


def _order_is_fixed(loop: WindowLoop) -> bool:
    """Maxima have none. Unrolled sums go down and then across, whatever their lanes are."""
    if isinstance(loop, WindowReduce) and loop.skip_nan:
        return loop.maximises
    if not isinstance(loop, WindowReduce) or loop.maximises or small_planes.suits(loop):
        return loop.maximises
    form = unrolled.form_for(loop, planes_of(loop))
    return form is not None and form.method != "dots" and (len(loop.windows) == 1 or on_one_axis(loop) is None)


LOOPS = dict.fromkeys(
    (WindowReduce, WindowSpread, WindowArgmax, WindowTake, WindowPut), with_channels_last(_prepare, _order_is_fixed)
)
