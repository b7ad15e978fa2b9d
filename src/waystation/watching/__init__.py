"""What a gateway hears, as commands follow it. They only read its store."""
