"""Running kernels: jobs, threads, memory and replays."""
