"""RuuviTag sensors."""
