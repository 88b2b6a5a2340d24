"""Reversible layers, such as `GroupAddRev`, which free their input by resizing its storage."""

from typing import Any

from torch_geometric.nn.models.rev_gnn import InvertibleModule

from opwright.compat.pyg.diverting import Function, is_plain, original


def _on_resizable_copy(self: Any, args: tuple[Any, ...], fn: Function, fn_inverse: Function) -> Any:
    """The storage of our results cannot be resized, and one may come straight from the layer before."""
    if self.disable or not args or not is_plain(args[0]) or args[0].untyped_storage().resizable():
        return None
    return original(InvertibleModule._fn_apply)(self, (args[0].clone(), *args[1:]), fn, fn_inverse)


FASTER: dict[Function, Function] = {InvertibleModule._fn_apply: _on_resizable_copy}
