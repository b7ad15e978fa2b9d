"""BLE sensors of any format that is built in."""
