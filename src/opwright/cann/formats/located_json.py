"""JSON whose objects, arrays and strings remember where they were written."""

import json
import json.decoder
import json.scanner
from collections.abc import Callable
from typing import Any, TypeVar

from opwright.cann.model import Extras, Span
from opwright.cann.source import MAX_NESTING, Source, Unreadable, too_deep

T = TypeVar("T")
_Scan = Callable[[str, int], tuple[Any, int]]
_KINDS = {str: "a string", list: "an array", dict: "an object", int: "an integer"}


class Array(list[Any]):
    spans: list[Span]

    def objects(self) -> list["Object"]:
        return [expect(item, Object, span, "each item") for item, span in zip(self, self.spans, strict=True)]


class Object(dict[str, Any]):
    span: Span
    spans: dict[str, Span]

    def take(self, key: str, kind: type[T], default: T | None = None) -> T:
        """A member of this kind, which must be there unless it has a default."""
        if self.get(key) is None and default is not None:
            return default
        if key not in self:
            raise Unreadable(self.span.start, f'the object has no "{key}"')
        return expect(self[key], kind, self.spans[key], f'"{key}"')

    def array(self, key: str) -> Array:
        empty = Array()
        empty.spans = []
        return self.take(key, Array, empty)

    def offset(self, key: str) -> int:
        return self.spans.get(key, self.span).start

    def extras(self, source: Source, known: tuple[str, ...]) -> Extras:
        others = [key for key in self if key not in known]
        for key in others:
            source.key(key, self.offset(key), tuple(name for name in known if name not in self))
        return tuple((key, json.dumps(self[key])) for key in others)


def expect(value: object, kind: type[T], span: Span, what: str) -> T:
    if not isinstance(value, kind):
        words = next(words for base, words in _KINDS.items() if issubclass(kind, base))
        raise Unreadable(span.start, f"{what} must be {words}")
    return value


def parse(source: Source) -> Array:
    """The top-level array, or an array of the one top-level value."""
    depth = 0

    def recording(scan: _Scan, spans: list[Span]) -> _Scan:
        def scan_and_record(text: str, start: int) -> tuple[Any, int]:
            nonlocal depth
            depth += 1
            if depth > MAX_NESTING:
                raise too_deep(start)
            value, end = scan(text, start)
            depth -= 1
            spans.append(Span(start, end))
            return value, end

        return scan_and_record

    def parse_array(state: tuple[str, int], scan: _Scan, *hooks: None) -> tuple[Array, int]:
        array = Array()
        array.spans = []
        array[:], end = parsers.JSONArray(state, recording(scan, array.spans), *hooks)  # Python 3.15 has a hook.
        return array, end

    def parse_object(state: tuple[str, int], strict: bool, scan: _Scan, *_: object) -> tuple[Object, int]:
        spans: list[Span] = []
        pairs, end = parsers.JSONObject(state, strict, recording(scan, spans), None, list)
        result = Object(pairs)
        result.span, result.spans = Span(state[1] - 1, end), {}
        for (key, _value), span in zip(pairs, spans, strict=True):
            if key in result.spans:
                source.report(span.start, "error", "duplicate-key", f"the key {key!r} is given twice")
            result.spans[key] = span
        return result, end

    # Only the decoder's pure-Python scanner takes these hooks.
    parsers: Any = json.decoder
    decoder = parsers.JSONDecoder()
    decoder.parse_array, decoder.parse_object = parse_array, parse_object
    decoder.scan_once = vars(json.scanner)["py_make_scanner"](decoder)
    try:
        value = decoder.decode(source.text)
    except ValueError as error:
        raise Unreadable(getattr(error, "pos", 0), f"not valid JSON: {getattr(error, 'msg', error)}") from None
    if isinstance(value, Array):
        return value
    top = Array([value])
    top.spans = [Span(0, len(source.text))]
    return top


def members(extras: Extras) -> dict[str, Any]:
    return {key: json.loads(value) for key, value in extras}


def dump(value: object) -> str:
    return json.dumps(value, indent=2, default=str) + "\n"
