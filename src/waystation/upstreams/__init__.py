"""Sending the store's changes to servers."""
