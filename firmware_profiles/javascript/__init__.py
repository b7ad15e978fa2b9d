"""A vendor's JavaScript payload codec, run unchanged."""
