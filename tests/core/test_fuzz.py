"""Seeded fuzzing of the environment's settings and of the cgroup's files."""

from contextlib import suppress
from random import Random

from support.mangling import INTEGERS, mangled_text, seeds

import opwright as ow
from opwright.backends.cpu.jit import target
from opwright.core import cpus

SCRAPS = [*" ,:+-./\n\u0663\u00b2\udcff", "max", "1e3", "9" * 400, "9" * 5000, *map(str, INTEGERS)]


@seeds
def test_a_thread_count_is_positive_or_refused(seed, monkeypatch):
    ow.set_num_threads(None)
    for random in (Random(f"{seed} {turn}") for turn in range(200)):
        monkeypatch.setenv("OMP_NUM_THREADS", mangled_text(random, "4,2", SCRAPS))
        monkeypatch.delenv("OPWRIGHT_NUM_THREADS", raising=False)
        assert ow.get_num_threads() >= 1
        monkeypatch.setenv("OPWRIGHT_NUM_THREADS", mangled_text(random, "12", SCRAPS))
        with suppress(ow.OpError):
            assert ow.get_num_threads() >= 1


@seeds
def test_llvm_gets_only_features_with_signs(seed, monkeypatch):
    """It aborts the process on any other."""
    for random in (Random(f"{seed} {turn}") for turn in range(200)):
        monkeypatch.setenv("OPWRIGHT_CPU_FEATURES", mangled_text(random, "+avx2,-sse4.1,+amx-tile", SCRAPS))
        with suppress(ow.OpError):
            features = target.cpu.__wrapped__()[1]
            assert features.isascii() and all(each[0] in "+-" for each in features.split(",") if each)


@seeds
def test_a_damaged_cgroup_file_gives_a_positive_quota_or_none(seed, tmp_path):
    (tmp_path / "pod").mkdir()
    for random in (Random(f"{seed} {turn}") for turn in range(200)):
        files = {"memberships": "1:memory:/x\n0::/pod\n", "pod/cpu.max": "250000 100000\n"}
        name = random.choice(list(files))
        for each, text in (files | {name: mangled_text(random, files[name], SCRAPS)}).items():
            (tmp_path / each).write_bytes(text.encode(errors="surrogateescape"))
        assert all(quota >= 1 for quota in cpus.quotas.__wrapped__(tmp_path / "memberships", tmp_path))
