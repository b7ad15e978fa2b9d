"""LoRaWAN devices, through a network server or straight from the radios."""
