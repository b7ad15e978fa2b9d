"""From arrivals to records on disk: identify, decode, time, match, commit."""
