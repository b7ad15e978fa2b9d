"""Devices that send JSON."""
