"""Profiles turn the bytes of one kind of device into readings, and do no I/O."""
