"""The image that tools/vm-image makes, under software emulation and without a network."""

import json
import os
import shlex
import socket
import subprocess
import time
from pathlib import Path

from tests.support.processes import wait_until

HOME = Path(__file__).parents[2] / ".tools/vm"
PATIENCE = 900
_PORTS = ("monitor", "commands", "radio", "mast", "modem")


class Machine:
    """`stick` is a folder, which it sees as a USB stick with FAT on it."""

    def __init__(self, suite, scratch, stick):
        self.scratch = scratch
        image, host = HOME / suite, HOME / "host"
        options = f"""
            -accel tcg -smp 2 -m 1024 -nic none -nodefaults -display none
            -L {host}/usr/share/qemu -L {host}/usr/share/seabios
            -kernel {image}/kernel -initrd {image}/initrd
            -append 'root=/dev/vda rw console=ttyS0 quiet' -serial file:console.log
            -drive file={image}/disk.img,format=raw,if=virtio,snapshot=on
            -mon monitor,mode=control -device virtio-rng -device virtio-serial -device qemu-xhci
            -device virtserialport,chardev=commands,name=commands -device virtconsole,chardev=radio
            -drive file=fat:{stick},format=raw,if=none,readonly=on,id=stick
            -device usb-storage,drive=stick
        """
        for name in _PORTS:
            options += f" -chardev socket,id={name},path={name},server=on,wait=off"
        libraries = [host / each / "x86_64-linux-gnu" for each in ("usr/lib", "lib")]
        environment = os.environ | {
            "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
            "QEMU_MODULE_DIR": str(libraries[0] / "qemu"),
        }
        command = ["nice", host / "usr/bin/qemu-system-x86_64", *shlex.split(options)]
        self._qemu = subprocess.Popen(command, cwd=scratch, env=environment)

    def __enter__(self):
        try:
            wait_until(lambda: (self.scratch / _PORTS[-1]).exists(), 30)
            self._monitor, self._commands = (self.connect(n).makefile("rw") for n in _PORTS[:2])
            self._monitor.readline()
            self._order("qmp_capabilities")
            self._wait_for_boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._qemu.kill()
        self._qemu.wait()

    def connect(self, port):
        link = socket.socket(socket.AF_UNIX)
        link.settimeout(PATIENCE)
        link.connect(str(self.scratch / port))
        return link

    def attempt(self, command):
        """As root. Returns its status, output and errors."""
        print(json.dumps(command), file=self._commands, flush=True)
        return json.loads(self._commands.readline())

    def run(self, command):
        status, output, errors = self.attempt(f"set -e\n{command}")
        assert status == 0, f"{command}\nended with {status}:\n{output}{errors}"
        return output.strip()

    def write(self, path, text, mode=">"):
        self.run(f"printf %s {shlex.quote(text)} {mode} {path}")

    def wait_until(self, command, seconds=300):
        deadline = time.monotonic() + seconds
        while (outcome := self.attempt(command))[0]:
            assert time.monotonic() < deadline, f"{command}\nstill fails: {outcome}"
            time.sleep(1)

    def plug_in(self, port):
        """An FTDI adapter. Returns its name in the machine."""
        settings = {"chardev": port, "serial": port, "always-plugged": True}
        self._order("device_add", driver="usb-serial", **settings)
        self.wait_until(f"test -e {adapter(port)}")
        return adapter(port)

    def reset(self):
        """As by the button: whatever has not reached the disk is lost."""
        self._order("system_reset")
        self._wait_for_boot()

    def _wait_for_boot(self):
        assert json.loads(self._commands.readline()) == "ready"

    def _order(self, name, **arguments):
        print(json.dumps({"execute": name, "arguments": arguments}), file=self._monitor, flush=True)
        while "event" in (answer := json.loads(self._monitor.readline())):
            pass
        assert "return" in answer, answer


def adapter(port):
    return f"/dev/serial/by-id/usb-QEMU_QEMU_USB_SERIAL_{port}-if00-port0"
