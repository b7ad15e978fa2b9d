"""Smart Parks trackers that run the OpenCollar Edge firmware."""
