"""Clients that drive the nodes, for tests, the demo and benchmarks."""
