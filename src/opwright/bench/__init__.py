"""The benchmark: workloads, peers, timing and reports. The speed and memory targets live here."""
