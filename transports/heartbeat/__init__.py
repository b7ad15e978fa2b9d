"""Heartbeats, which say only "I am here, and my clock reads this"."""
