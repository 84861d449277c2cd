"""The virtual environment that holds the peers: `python -m benchmarks.peer_environment`."""

import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / ".venv-peers"

# Its dependencies include packages that no longer build, and that only its tokenizers need.
_DALLE = "dalle-pytorch==1.6.6"


def peer_python(folder: Path = FOLDER) -> Path:
    """The environment's interpreter, after installing whatever is missing or out of date."""
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    wanted = _requirements()
    if not receipt.exists() or receipt.read_text().splitlines() != wanted:
        print(f"Installing the peers into {folder}. They take 8 GB.", file=sys.stderr)
        if not python.exists():
            venv.create(folder, with_pip=True)
        install = [str(python), "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, *wanted], check=True, stdout=sys.stderr)
        alone = ["--no-deps", _DALLE, "--editable", str(ROOT)]
        subprocess.run([*install, *alone], check=True, stdout=sys.stderr)
        receipt.write_text("\n".join(wanted))
    return python


def _requirements() -> list[str]:
    lines = Path(__file__).with_name("peers.txt").read_text().splitlines()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ours = [*project["dependencies"], *project["optional-dependencies"]["pretrained"]]
    peers = [line for line in lines if line and not line.startswith("#")]
    return [*peers, *(each for each in ours if not each.startswith("torch>"))]


if __name__ == "__main__":
    print(peer_python())
