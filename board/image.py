"""Builds the disk of the emulated arm64 board from Debian's packages and the project's wheel.

No arm64 code runs here: packages are only unpacked. Each step is skipped while its inputs are unchanged.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable
from email import message_from_bytes
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = Path(__file__).resolve().parents[1]
BUILD = PROJECT / "build/board"
ROOT = BUILD / "root"
VENV = ROOT / "opt/subframes"

_PACKAGES = (
    "base-files base-passwd bash busybox-static coreutils dash dbus e2fsprogs findutils grep kmod libc-bin "
    "libgomp1 libstdc++6 linux-image-arm64 mount procps python3 sed systemd systemd-sysv tar udev util-linux "
    "v4l-utils"
)
_BOOT_MODULES = ("virtio_mmio", "virtio_blk", "virtio_console", "virtio_rng", "crc32c_generic", "ext4")
_PLATFORMS = ("manylinux2014", "manylinux_2_26", "manylinux_2_27", "manylinux_2_28", "manylinux_2_34")
# The host's own Python is of the same Debian release as the board's, so it writes the same bytecode.
_DEBIAN_PYTHON = "/usr/bin/python3"
# Every second of a boot is emulated, so what the product does not rely on is left out.
_MASKED_UNITS = (
    "getty.target serial-getty@.service getty-static.service systemd-firstboot.service "
    "systemd-pstore.service systemd-logind.service systemd-random-seed.service "
    "systemd-update-utmp.service systemd-binfmt.service "
    "systemd-update-utmp-runlevel.service systemd-ask-password-console.path systemd-ask-password-wall.path "
    "systemd-tmpfiles-clean.timer proc-sys-fs-binfmt_misc.automount dev-hugepages.mount dev-mqueue.mount "
    "sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount sys-fs-fuse-connections.mount "
    "modprobe@.service kmod-static-nodes.service systemd-udev-trigger.service systemd-sysctl.service"
)


def build() -> None:
    """Leaves `kernel`, `initramfs` and `system.img` in `build/board`."""
    _step("debian", _PACKAGES, _unpack_debian)
    wheel = _build_wheel()
    requirements = _requirements(wheel)
    _step("dependencies", " ".join(requirements), lambda: _install_dependencies(requirements))
    _install_product(wheel)
    _configure()
    _make_initramfs()
    (BUILD / "system.img").unlink(missing_ok=True)
    _run("fakeroot", "mke2fs", "-q", "-t", "ext4", "-d", ROOT, BUILD / "system.img", "3G")


def _step(name: str, inputs: str, action: Callable[[], None]) -> None:
    stamp = ROOT / f".{name}"
    if not stamp.exists() or stamp.read_text() != inputs:
        print(f"Board: installing {name}", flush=True)
        action()
        stamp.write_text(inputs)


def _unpack_debian() -> None:
    apt = BUILD / "apt"
    for folder in (ROOT, apt):
        shutil.rmtree(folder, ignore_errors=True)
    for folder in ("lists/partial", "archives/partial"):
        (apt / folder).mkdir(parents=True)
    (apt / "status").touch()
    options = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "APT::Install-Recommends": "false",
        "APT::Sandbox::User": "root",
        "Debug::NoLocking": "true",
        "Dir::Cache": apt,
        "Dir::State::Lists": apt / "lists",
        "Dir::State::status": apt / "status",
    }
    apt_get = ["apt-get", "--quiet=2", "--yes", *(f"-o{key}={value}" for key, value in options.items())]
    _run(*apt_get, "update")
    _run(*apt_get, "--download-only", "install", *_PACKAGES.split())
    for name in ("bin", "sbin", "lib"):
        (ROOT / "usr" / name).mkdir(parents=True)
        (ROOT / name).symlink_to(f"usr/{name}")
    for package in sorted(apt.glob("archives/*.deb")):
        archive = _output("dpkg-deb", "--fsys-tarfile", package)
        _run("tar", "-x", "--keep-directory-symlink", "--exclude=./usr/share/doc", "-C", ROOT, input=archive)
    for name in ("passwd", "group"):
        shutil.copy(ROOT / f"usr/share/base-passwd/{name}.master", ROOT / "etc" / name)
    _run("depmod", "-b", ROOT, _kernel_release())
    _compile(ROOT / f"usr/lib/python{_python_version()}")
    shutil.rmtree(apt)


def _build_wheel() -> Path:
    """Builds from a copy of the files that git knows, as setuptools would keep deleted ones in `build`."""
    source = BUILD / "source"
    shutil.rmtree(source, ignore_errors=True)
    listed = _output("git", "-C", PROJECT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in filter(None, os.fsdecode(listed).split("\0")):
        if (PROJECT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, source / name)
    _pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", source / "dist", source)
    return next(source.glob("dist/*.whl"))


def _requirements(wheel: Path) -> list[str]:
    """The wheel's requirements on the board. pip would judge their markers by this machine."""
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith("/METADATA")))
    board = {
        "extra": "",
        "platform_machine": "aarch64",
        "platform_release": _kernel_release(),
        "python_version": _python_version(),
    }
    needed = map(Requirement, message_from_bytes(metadata).get_all("Requires-Dist", []))
    return [f"{x.name}{x.specifier}" for x in needed if not x.marker or x.marker.evaluate(board)]


def _install_dependencies(requirements: list[str]) -> None:
    """Lays out what `python3 -m venv /opt/subframes` and pip would, which takes too long when emulated."""
    shutil.rmtree(VENV, ignore_errors=True)
    (VENV / "bin").mkdir(parents=True)
    (VENV / "bin/python").symlink_to(_DEBIAN_PYTHON)
    (VENV / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
    platforms = [f"--platform={name}_aarch64" for name in _PLATFORMS]
    target = ["--target", _site_packages(), "--python-version", _python_version(), *platforms]
    _pip("install", "--only-binary=:all:", "--no-compile", *target, *requirements)
    _compile(_site_packages())


def _install_product(wheel: Path) -> None:
    target, package = BUILD / "source/installed", _site_packages() / "subframes"
    _pip("install", "--no-deps", "--no-compile", "--target", target, wheel)
    for old in _site_packages().glob("subframes*"):
        shutil.rmtree(old)
    for new in target.glob("subframes*"):
        new.rename(_site_packages() / new.name)
    script = (target / "bin/subframes").read_text().partition("\n")[2]
    (VENV / "bin/subframes").write_text(f"#!/opt/subframes/bin/python\n{script}")
    (VENV / "bin/subframes").chmod(0o755)
    # numba trusts its cache while a file's time is unchanged. So a folder's times follow its contents.
    for folder in {path.parent for path in package.rglob("*.py")}:
        sources = sorted(folder.glob("*.py"))
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).digest()
        for path in sources:
            os.utime(path, (seconds := int.from_bytes(digest[:3], "big"), seconds))
    _compile(package)


def _configure() -> None:
    shutil.copytree(PROJECT / "board/files", ROOT, dirs_exist_ok=True)
    units = ROOT / "etc/systemd/system"
    links = {units / name: "/dev/null" for name in _MASKED_UNITS.split()}
    links[units / "multi-user.target.wants/board-shell.service"] = "../board-shell.service"
    links[ROOT / "usr/bin/awk"] = "busybox"
    for path, target in links.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target)
    for folder in ("srv", "var/log/journal"):
        (ROOT / folder).mkdir(parents=True, exist_ok=True)
    (ROOT / "etc/machine-id").write_text(hashlib.md5(b"board").hexdigest() + "\n")
    shutil.copy(ROOT / f"boot/vmlinuz-{_kernel_release()}", BUILD / "kernel")


def _make_initramfs() -> None:
    folder = BUILD / "initramfs.d"
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("dev", "root"):
        (folder / name).mkdir(parents=True)
    shutil.copy(ROOT / "usr/bin/busybox", folder)
    found = _output("modprobe", "-d", ROOT, "-S", _kernel_release(), "-a", "--show-depends", *_BOOT_MODULES)
    modules = [Path(path) for path in dict.fromkeys(re.findall(r"insmod (\S+)", found.decode()))]
    for module in modules:
        shutil.copy(module, folder)
    lines = [
        "#!/busybox sh",
        *(f"/busybox insmod /{module.name}" for module in modules),
        "/busybox mount -t devtmpfs dev /dev",
        "/busybox mount -t ext4 /dev/vda /root",
        # The other disks are mounted here, as systemd would wait for udev to announce them.
        "/busybox mount -t ext4 /dev/vdb /root/srv",
        "/busybox mount -t ext4 /dev/vdc /root/var/cache",
        "exec /busybox switch_root /root /lib/systemd/systemd",
    ]
    (folder / "init").write_text("\n".join(lines) + "\n")
    (folder / "init").chmod(0o755)
    names = "\n".join(path.name for path in folder.iterdir()).encode()
    (BUILD / "initramfs").write_bytes(_output("cpio", "-o", "-H", "newc", "--quiet", input=names, cwd=folder))


def _kernel_release() -> str:
    return next(ROOT.glob("usr/lib/modules/*")).name


def _python_version() -> str:
    return (ROOT / "usr/bin/python3").readlink().name.removeprefix("python")


def _site_packages() -> Path:
    return VENV / f"lib/python{_python_version()}/site-packages"


def _compile(folder: Path) -> None:
    options = ["-qq", "--invalidation-mode=unchecked-hash", "-x", "/tests?/", "-s", ROOT, "-p", "/"]
    _run(_DEBIAN_PYTHON, "-m", "compileall", *options, folder)


def _pip(*arguments: object) -> None:
    _run(sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def _run(*command: object, input: bytes | None = None) -> None:
    subprocess.run(list(map(str, command)), check=True, input=input)


def _output(*command: object, input: bytes | None = None, cwd: Path | None = None) -> bytes:
    return subprocess.check_output(list(map(str, command)), input=input, cwd=cwd)


if __name__ == "__main__":
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    build()
