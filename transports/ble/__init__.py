"""Bluetooth Low Energy, through bleak and BlueZ."""
