"""Speed, measured beside a peer: `make bench`. For a GPU host: `benchmarks.bundle` and `benchmarks.gpu`."""
