"""SDI-12 sensors, whose values are named by position."""
