"""Making a gateway or a receiver a systemd service."""
