"""A rewriter's server in qemu, with an IOMMU and an Intel 82576."""

import base64
import fcntl
import json
import os
import socket
import struct
import subprocess
import time

from chainfold.topologies.runtime.processes import run

NIC = "0000:01:00.0"
MANAGEMENT_INTERFACE = "eth0"
# Under emulation, timers, a console and the defences against speculation are all slow.
_FOR_SPEED = "quiet tsc=reliable highres=off mitigations=off systemd.mask=e2scrub_reap.service"
_SET_INTERFACE, _TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


def wait_for(what, condition, seconds=120):
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.5)
    return result


def open_tap(name, mtu):
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, _SET_INTERFACE, struct.pack("16sH", name.encode(), _TAP_WITHOUT_HEADER))
    run("ip", "link", "set", name, "mtu", str(mtu), "up")
    return descriptor


class _Commands:
    """qemu's monitor and its agent in the guest both take commands as lines of JSON."""

    def __init__(self, path):
        wait_for(f"qemu's socket {path.name}", path.exists)
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(600)
        connection.connect(str(path))
        self._stream = connection.makefile("rw")

    def call(self, command, **arguments):
        print(
            json.dumps({"execute": command, "arguments": arguments}), file=self._stream, flush=True
        )
        for line in self._stream:
            answer = json.loads(line)
            assert "error" not in answer, answer
            if "return" in answer:
                return answer["return"]
        raise AssertionError("qemu has ended")


class Guest:
    def __init__(self, built, folder, kernel_options, nic_tap, management_tap):
        """Boots the disk that `build-guest` has made in `built`, and leaves that disk unchanged."""
        tree = built / "emulator"
        run("mount", "--bind", str(folder), str(tree / "mnt"))
        line = f"root=/dev/vda rw console=ttyS0 net.ifnames=0 {_FOR_SPEED} {kernel_options}"
        options = f"""
            -accel tcg -machine q35,hpet=off,sata=off -cpu max,erms=off,fsrm=off,la57=off,svm=off
            -smp 1 -m 7G -nodefaults -display none -no-reboot
            -device intel-iommu,intremap=on,aw-bits=48
            -kernel /guest/vmlinuz -initrd /guest/initrd.img -serial file:/guest/console.log
            -drive file=/guest/disk,format=raw,if=virtio,snapshot=on
            -qmp unix:/mnt/monitor,server=on,wait=off
            -chardev socket,id=agent,path=/mnt/agent,server=on,wait=off
            -device virtio-serial -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0
            -netdev tap,id=management,fd={management_tap}
            -device virtio-net-pci,netdev=management,romfile=
            -device pcie-root-port,id=bridge,chassis=1
            -netdev tap,id=wire,fd={nic_tap} -device igb,id=nic,bus=bridge,netdev=wire,romfile=
        """
        self.process = subprocess.Popen(
            ["chroot", tree, "qemu-system-x86_64", *options.split(), "-append", line],
            stdin=subprocess.DEVNULL,
            pass_fds=(nic_tap, management_tap),
        )
        self._monitor = _Commands(folder / "monitor")
        self._monitor.call("qmp_capabilities")
        self._agent = _Commands(folder / "agent")
        self.run("systemctl is-system-running --wait || true")

    @property
    def qemu_version(self):
        return "{major}.{minor}.{micro}".format(**self._monitor.call("query-version")["qemu"])

    def set_link(self, up):
        self._monitor.call("set_link", name="nic", up=up)

    def run(self, script):
        """Runs shell commands as root, and returns what they print."""
        started = self._agent.call(
            "guest-exec",
            path="/bin/sh",
            arg=["-ec", f"exec 2>&1\n{script}"],
            **{"capture-output": True},
        )

        def ended():
            status = self._agent.call("guest-exec-status", pid=started["pid"])
            return status if status["exited"] else None

        status = wait_for(script, ended, 600)
        printed = base64.b64decode(status.get("out-data", "")).decode()
        assert status.get("exitcode") == 0, f"in the guest, `{script}` failed:\n{printed}"
        return printed

    def append(self, path, text):
        self.run(f"cat >>{path} <<'END'\n{text}\nEND")
