"""Eddystone beacons."""
