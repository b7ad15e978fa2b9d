"""`make vm-test`: the bundle and the units in a virtual machine, with real systemd and BlueZ."""
