"""LoRaWAN devices, through a network server."""
