"""Why a model is refused."""

from collections.abc import Mapping, Sequence
from importlib import import_module

from opwright.core.errors import OpError
from opwright.core.text import printable


class ModelError(OpError, ValueError):
    """A file is damaged, or is no model."""


class UnsupportedError(OpError):
    """A model is sound, but needs something that has no translation."""

    def __init__(self, found: str | Mapping[str, Sequence[str]]) -> None:
        self.found = {found: ()} if isinstance(found, str) else dict(found)
        """Each thing that is unsupported, with the nodes that need it."""
        super().__init__("the model", f"needs {', '.join(self.found)}", "what docs/models.md lists")
        self.args = (self.found,)

    def __str__(self) -> str:
        prefix = f"{self.where}: " if self.where else ""
        return "\n  ".join([f"{prefix}the model needs what Opwright does not support:", *listed(self.found)])


def listed(found: Mapping[str, Sequence[str]]) -> list[str]:
    lines = []
    for what, users in found.items():
        more = f" and {len(users) - 3} more" if len(users) > 3 else ""
        lines.append(printable(f"{what} ({', '.join(users[:3])}{more})" if users else what))
    return lines


def require_extra(extra: str, module: str) -> None:
    try:
        import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"this needs the {package} package: pip install 'opwright[{extra}]'", name=package) from error
