"""The benchmarks' metrics, apart from how their data and replies are read."""
