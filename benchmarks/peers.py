"""The peers' own environment, made on first use."""

import subprocess
import sys
from pathlib import Path

PINS = Path(__file__).with_name("peers.txt")
FOLDER = PINS.parents[1] / ".venv-peers"


def pinned(package: str) -> str:
    return dict(line.split("==") for line in PINS.read_text().splitlines() if "==" in line)[package]


def python() -> str:
    interpreter, installed = str(FOLDER / "bin/python"), FOLDER / "installed.txt"
    if not installed.is_file() or installed.read_text() != PINS.read_text():
        print(f"Installing the peers into {FOLDER.name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", FOLDER], check=True)
        # torch first: asked for by a peer, it may come as another build.
        for wanted in ([f"torch=={pinned('torch')}"], ["--requirement", str(PINS)]):
            subprocess.run([interpreter, "-m", "pip", "install", "--quiet", *wanted], check=True)
        installed.write_text(PINS.read_text())
    return interpreter
