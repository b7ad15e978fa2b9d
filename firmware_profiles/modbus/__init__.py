"""Modbus RTU sensors, by a register map in the config."""
