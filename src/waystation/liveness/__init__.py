"""Explaining silence: heartbeats, what they say of a device, and what of its clock."""
