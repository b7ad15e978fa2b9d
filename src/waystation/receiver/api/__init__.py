"""The HTTP API through which programs read a receiver."""
