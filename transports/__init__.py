"""Transports move bytes from devices to the intake, and know nothing of their meaning."""
