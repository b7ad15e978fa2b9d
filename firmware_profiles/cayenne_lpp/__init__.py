"""Sensors that send Cayenne LPP."""
