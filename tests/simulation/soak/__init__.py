"""The real daemon with all its actors, under light load and faults that do not restart it."""
