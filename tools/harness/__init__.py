"""Real brokers and daemons on loopback, for the demo, the tests and the benchmarks."""
