"""Logs that were saved to a file."""
