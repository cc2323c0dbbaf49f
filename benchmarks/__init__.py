"""Speed, memory and accuracy beside other libraries: see `python -m benchmarks --help`."""
