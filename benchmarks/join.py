"""On the host: keep the parts that lie beside this file in FOLDER, and unpack them there once all have come.

It needs only Python and pip. FOLDER/gpu then starts `benchmarks.gpu` with the bundle's code, wheels and data.
"""

import argparse
import hashlib
import json
import platform
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LAUNCHER = """#!/bin/sh
here={folder}
export PYTHONPATH="$here:$here/site" DIVLIB_DATA="${{DIVLIB_DATA:-$here/datasets}}"
exec {python} -P -m benchmarks.gpu "$@"
"""


def join(folder: Path) -> None:
    manifest = json.loads((HERE / "parts.json").read_text())
    if manifest["python"].split(".")[:2] != list(platform.python_version_tuple()[:2]):
        raise ValueError(f"the wheels are for Python {manifest['python']}, and this is {platform.python_version()}")
    kept = {name: folder / ".parts" / digest for name, digest in manifest["parts"].items()}
    if folder.exists() and any(folder.iterdir()) and not (folder / ".parts").exists():
        raise ValueError(f"{folder} holds other files: choose a new folder")
    (folder / ".parts").mkdir(parents=True, exist_ok=True)
    for name, path in kept.items():
        if (HERE / name).exists() and not path.exists():
            if hashlib.sha256((HERE / name).read_bytes()).hexdigest() != path.name:
                raise ValueError(f"{HERE / name} is damaged, or belongs to another bundle: copy it again")
            Path(shutil.copyfile(HERE / name, path.with_suffix(".part"))).replace(path)
    if absent := [name for name, path in kept.items() if not path.exists()]:
        raise ValueError(f"still to come: {', '.join(absent)}")
    _unpack(list(kept.values()), folder)
    print(f"ready: {folder / 'gpu'}")


def _unpack(parts: list[Path], folder: Path) -> None:
    for stale in ("benchmarks", "divlib", "site", "wheels"):  # an earlier bundle's
        shutil.rmtree(folder / stale, ignore_errors=True)
    with tempfile.TemporaryFile(dir=folder) as joined:
        joined.writelines(part.read_bytes() for part in parts)
        joined.seek(0)
        with tarfile.open(fileobj=joined, mode="r|gz") as archive:
            archive.extractall(folder, filter="data")
    if wheels := sorted((folder / "wheels").iterdir()):
        options = ["--quiet", "--no-index", "--no-deps", "--no-cache-dir", f"--target={folder / 'site'}"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *wheels], check=True)
    (folder / "gpu").write_text(LAUNCHER.format(folder=shlex.quote(str(folder)), python=shlex.quote(sys.executable)))
    (folder / "gpu").chmod(0o755)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    try:
        join(parser.parse_args().folder.resolve())
    except (ValueError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"join: {error}")
