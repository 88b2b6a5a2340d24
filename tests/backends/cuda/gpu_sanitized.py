"""A sample of each family's strategies, for `scripts/check-gpu` to run under Compute Sanitizer."""

import sys

import gpu_bits
import gpu_checks
import gpu_programs
import gpu_scenarios
import group_scenarios
import test_layout
import test_pooling
import test_reductions

SCENARIOS = [
    *group_scenarios.SCENARIOS,
    *(each for each in gpu_scenarios.SCENARIOS if each.operator != "every_primitive"),
    *gpu_bits.scenarios(),
    *test_reductions.SCENARIOS,
    *test_layout.STRATEGIES,
    *test_pooling.SCENARIOS,
]

if __name__ == "__main__":
    part, parts = map(int, sys.argv[1:])
    for chosen in SCENARIOS[part::parts]:
        # Guard bytes would hide a stray read from the sanitizer.
        call, arrays = chosen.draw()
        gpu_checks.run(call, gpu_checks.dense(arrays))
    for name in list(gpu_programs.WITH_INDICES)[part::parts]:
        gpu_programs.a_bad_index_is_raised_later(name, by_radix=True)
