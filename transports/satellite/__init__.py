"""Iridium short burst data: DirectIP, providers' web hooks and an attached modem."""
