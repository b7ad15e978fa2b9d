"""Binary frames, described in a TOML file."""
