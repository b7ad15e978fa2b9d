"""Carrying on after damage to a gateway's store, with all of it that can still be read."""
