"""The sample loop, the correctness filter, workers and the run folder."""
