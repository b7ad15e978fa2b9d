"""Devices that publish to an MQTT broker."""
