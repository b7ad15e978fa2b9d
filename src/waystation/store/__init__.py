"""SQLite storage. All of it is synchronous, and a daemon runs it on one worker thread."""
