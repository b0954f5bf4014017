"""Builds the wheel with maturin, and adds the command and the C library.

They go to `bin` and `lib/fanwire` of the environment, as `scripts/install` lays them out.
`FANWIRE_PROFILE` names another Cargo profile than `release`. `FANWIRE_TARGET` names a target and a
version of glibc for Zig to link for, such as `aarch64-unknown-linux-gnu.2.28`.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

PACKAGES = ["--package=fanwire-cli", "--package=fanwire-capi"]
# The tests have built the whole workspace already, with more features.
DEV_PACKAGES = ["--workspace", "--exclude=fanwire-python", "--bins", "--lib", "--examples"]
DATA = Path("target/wheel-data")
# A wheel has no links, so the library is there under each name that a program may ask for.
FILES = {
    "fanwire": ["scripts/fanwire"],
    "libfanwire_zmq.so": ["data/lib/fanwire/libzmq.so.5", "data/lib/fanwire/libzmq.so"],
}


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    if sys.platform != "linux":
        raise SystemExit(f"Fanwire runs only on 64-bit Linux, and this is {sys.platform}.")
    if not shutil.which("cargo"):
        raise SystemExit(
            "Building Fanwire from its source needs Rust 1.95 or newer; a wheel does not."
        )
    profile = f"--profile={os.environ.get('FANWIRE_PROFILE', 'release')}"
    cargo = ["build"]
    arguments = [*maturin.get_maturin_pep517_args(config_settings), profile]
    if target := os.environ.get("FANWIRE_TARGET"):
        triple, *glibc = target.split(".")
        cargo = ["zigbuild", f"--target={target}"]
        arguments += ["--zig", f"--target={triple}", "--compatibility"]
        arguments.append("_".join(["manylinux", *glibc]))
    _add_programs([*cargo, profile, *(DEV_PACKAGES if profile == "--profile=dev" else PACKAGES)])
    settings = {**(config_settings or {}), "build-args": arguments}
    settings.pop("maturin.build-args", None)
    return str(maturin.build_wheel(wheel_directory, settings, metadata_directory))


def build_sdist(sdist_directory: str, config_settings: dict[str, Any] | None = None) -> str:
    shutil.rmtree(DATA, ignore_errors=True)
    DATA.mkdir(parents=True)
    return str(maturin.build_sdist(sdist_directory, config_settings))


def _add_programs(arguments: list[str]) -> None:
    """Run Cargo, and copy what it has built to where maturin takes it into the wheel."""
    command = ["cargo", *arguments, "--locked", "--message-format=json-render-diagnostics"]
    lines = subprocess.check_output(command, text=True).splitlines()
    built = {
        Path(name).name: name for line in lines for name in json.loads(line).get("filenames", [])
    }
    shutil.rmtree(DATA, ignore_errors=True)
    for name, places in FILES.items():
        for place in places:
            (DATA / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(built[name], DATA / place)
