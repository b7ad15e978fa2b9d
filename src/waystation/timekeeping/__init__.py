"""Deciding and correcting times, for the gateway and the receiver alike."""
