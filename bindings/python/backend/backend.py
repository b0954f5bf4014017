"""Builds the wheel with maturin, and adds the command and the C library.

They go to `bin` and `lib/fanwire` of the environment, as `scripts/install` lays them out.
`FANWIRE_PROFILE` names another Cargo profile than `release`.
"""

import json
import os
import shutil
import subprocess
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
    if not shutil.which("cargo"):
        raise SystemExit(
            "Building Fanwire from its source needs Rust 1.95 or newer; a wheel does not."
        )
    profile = f"--profile={os.environ.get('FANWIRE_PROFILE', 'release')}"
    command = ["cargo", "build", "--locked", profile, "--message-format=json-render-diagnostics"]
    packages = DEV_PACKAGES if profile == "--profile=dev" else PACKAGES
    lines = subprocess.check_output([*command, *packages], text=True).splitlines()
    built = {
        Path(name).name: name for line in lines for name in json.loads(line).get("filenames", [])
    }
    shutil.rmtree(DATA, ignore_errors=True)
    for name, places in FILES.items():
        for place in places:
            (DATA / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(built[name], DATA / place)
    settings = dict(config_settings or {})
    settings["build-args"] = [*maturin.get_maturin_pep517_args(config_settings), profile]
    settings.pop("maturin.build-args", None)
    return str(maturin.build_wheel(wheel_directory, settings, metadata_directory))


def build_sdist(sdist_directory: str, config_settings: dict[str, Any] | None = None) -> str:
    raise SystemExit("Fanwire has no source distribution. Build a wheel, with `pip wheel .`")
