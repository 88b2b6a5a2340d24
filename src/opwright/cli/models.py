"""`opwright run` and `opwright inspect`: TensorFlow and ONNX models."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from opwright.core.text import printable

if TYPE_CHECKING:
    from opwright.graph.graph import Graph

Model = Annotated[Path, typer.Argument(help="An ONNX model, or a frozen TensorFlow GraphDef (.pb or .pbtxt).")]
Inputs = Annotated[list[str] | None, typer.Option("--input", metavar="NAME=FILE.npy", help="An array to feed.")]
Outputs = Annotated[
    list[str] | None, typer.Option("--output", metavar="NAME", help="A value wanted. By default, the model's outputs.")
]
_LONGEST_NAME = 200


def run(
    model: Model,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results, a .npy file each.")],
    inputs: Inputs = None,
    outputs: Outputs = None,
) -> None:
    """Run a model. Exits with 2, and writes nothing, if the model or an input is refused."""
    import numpy as np

    from opwright.core.spec import Spec
    from opwright.graph.building.value import describe
    from opwright.models.files import replacing
    from opwright.models.loading import load

    with _refusals_reported():
        graph = load(model)
        results = graph.run(_feeds(graph, inputs or []), outputs)
        out.mkdir(parents=True, exist_ok=True)
        for name, array in results.items():
            with replacing(path := out / file_name(name)) as file:
                # The format has no word for bfloat16 or complex32, so those go as raw items.
                raw = array.dtype.type.__module__ != "numpy"
                np.save(file, array.view(f"V{array.itemsize}") if raw else array, allow_pickle=False)
            typer.echo(f"{printable(name)}: {describe(Spec(array.shape, array.dtype))} -> {path}")


def inspect(model: Model, inputs: Inputs = None, outputs: Outputs = None) -> None:
    """Show a model's nodes, shapes and fusions, and what is unsupported.

    Sizes that the model leaves open are taken from --input. Exits with 1 if anything is unsupported, and with 2 if
    the model cannot be read.
    """
    from opwright.models.errors import listed
    from opwright.models.loading import read

    with _refusals_reported():
        assembly = read(model)
        typer.echo(graph := assembly.graph)
        if assembly.unsupported:
            typer.echo("\n  ".join(["\nUnsupported:", *listed(assembly.unsupported)]))
            raise typer.Exit(1)
        typer.echo(f"\n{_fusions(graph, _feeds(graph, inputs or []), outputs)}")


def _fusions(graph: "Graph", feeds: dict[str, Any], outputs: list[str] | None) -> str:
    from opwright.core.spec import Spec
    from opwright.graph.running.feeds import checked_feeds

    checked_feeds({graph[name]: array for name, array in feeds.items()})
    for name, array in feeds.items():
        graph[name].spec = Spec(array.shape, array.dtype)
    if open_sized := [name for name, value in graph.inputs.items() if not value.has_sizes]:
        return f"Fusions depend on sizes that the model leaves open: give --input {printable(open_sized[0])}=FILE.npy"
    return "\n  ".join(["Kernels:", *map(printable, graph.explain(outputs).splitlines())])


def file_name(name: str) -> str:
    """One for each name, inside the folder: a slash, like any other unsafe character, is written as in a URL."""
    stem = quote(name, safe=":")
    if len(stem) > _LONGEST_NAME:
        stem = f"{stem[:_LONGEST_NAME]}-{hashlib.sha256(stem.encode()).hexdigest()[:16]}"
    return f"{stem}.npy"


def _feeds(graph: "Graph", pairs: list[str]) -> dict[str, Any]:
    import numpy as np

    feeds = {}
    for pair in pairs:
        # A name may hold "=", and so may a path.
        cuts = [place for place, character in enumerate(pair) if character == "="]
        if not cuts:
            raise typer.BadParameter(f"{pair!r} is not NAME=FILE.npy", param_hint="--input")
        cut = next((place for place in cuts if pair[:place] in graph.names), cuts[0])
        name, path = pair[:cut], os.path.expanduser(pair[cut + 1 :])  # noqa: PTH111 (Path's raises for ~nobody)
        dtype = graph.find(name, "--input").dtype
        if name in feeds:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint="--input")
        try:
            # A mapping cannot unpickle, nor be longer than its file.
            array = np.lib.format.open_memmap(path, mode="r")
        except OSError:
            raise
        except Exception as error:  # NumPy lets the errors of its tokenizer and parser through.
            message = printable(f"{path} is not a .npy file of numbers: {error}")
            raise typer.BadParameter(message, param_hint="--input") from None
        is_raw = array.dtype == np.dtype(f"V{dtype.size}") and dtype.numpy.type.__module__ != "numpy"
        feeds[name] = np.asarray(array).view(dtype.numpy) if is_raw else np.asarray(array)
    return feeds


@contextmanager
def _refusals_reported() -> Iterator[None]:
    from opwright.core.errors import OpError

    try:
        yield
    except (OpError, ImportError, MemoryError, OSError) as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        typer.echo("\n".join(map(printable, f"error: {message}".split("\n"))), err=True)
        raise typer.Exit(2) from None
