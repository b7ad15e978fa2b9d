"""Sensors that advertise in BTHome v2."""
