"""Turns definitions into text."""

import re
from collections.abc import Callable, Sequence

from opwright.cann.diagnostics import CannError
from opwright.cann.formats import binary, ini, msopgen, opdef_writer, proto
from opwright.cann.model import Definition, Format
from opwright.cann.reading import read_text

_WRITERS: dict[Format, Callable[[Sequence[Definition]], str]] = {
    "proto": proto.write,
    "opdef": opdef_writer.write,
    "binary": binary.write,
    "ini": ini.write,
    "msopgen": msopgen.write,
}
# JSON can spell half of a surrogate pair. The others in that range stand for bytes that are not UTF-8.
_UNENCODABLE = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def write(*definitions: Definition) -> str:
    """One file's text for definitions of one format. Raises CannError unless it reads back as the same model."""
    if len({definition.format for definition in definitions}) != 1:
        raise CannError("a file holds one or more definitions of a single format")
    file_format = definitions[0].format
    text = _WRITERS[file_format](definitions)
    # This is also what keeps a name or a string from turning into code.
    reread = read_text(_UNENCODABLE.sub("\ufffd", text)).definitions
    if reread != list(definitions):
        op = next((d.op for d, again in zip(definitions, [*reread, None], strict=False) if d != again), "the file")
        raise CannError(f"{op} has a name or a value that the {file_format} format cannot hold")
    return text
