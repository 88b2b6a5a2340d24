"""The entry of a worker process. It imports Triton only once it has chosen how kernels will run."""

import os
from importlib import import_module

_checks = None


def use_device():
    import torch

    global _checks
    os.environ["TRITON_INTERPRET"] = "0" if torch.cuda.is_available() else "1"
    _checks = import_module("gpu_checks")


def use_compiler(cache):
    global _checks
    os.environ.update(TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(cache))
    _checks = import_module("gpu_compiler")


def dispatch(name, *arguments):
    """A name may also be "module.function"."""
    module, _, name = name.rpartition(".")
    function = getattr(import_module(module), name) if module else globals().get(name) or getattr(_checks, name)
    return function(*arguments)
