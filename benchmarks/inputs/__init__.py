"""The problems that the benchmarks run."""
