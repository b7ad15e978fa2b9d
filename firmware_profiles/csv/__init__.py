"""Data loggers that write CSV files."""
