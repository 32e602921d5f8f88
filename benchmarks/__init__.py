"""The benchmarks behind `make bench`. docs/speed.md has their method."""
