"""Speed, measured beside a peer: `make bench`. And the one command for a GPU host: `python -m benchmarks.gpu`."""
