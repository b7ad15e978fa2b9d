"""Removing from a gateway's store what is old and delivered."""
