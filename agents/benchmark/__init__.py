"""What a benchmark gives an algorithm, and the benchmark's own algorithms."""
