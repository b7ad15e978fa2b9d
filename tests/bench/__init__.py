"""Waystation and ThingsBoard's gateway under one workload, measured by the same code."""


class BenchError(Exception):
    """Something that makes a measurement impossible or worthless."""
