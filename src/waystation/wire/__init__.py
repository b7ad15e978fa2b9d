"""The native protocol, without I/O. docs/protocol.md specifies it."""
