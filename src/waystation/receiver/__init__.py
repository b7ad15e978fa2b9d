"""The server that gateways deliver to."""
