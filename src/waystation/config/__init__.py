"""Config files: reading them, and saying exactly what is wrong with them."""
