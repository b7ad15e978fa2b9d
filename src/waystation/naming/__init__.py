"""Changing a config on behalf of a command."""
