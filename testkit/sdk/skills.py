"""Checks that every skill in some published packages loads, or is off for the right reason.

Usage: skills.py PARLOR DOWNLOADS

The expected reason comes from a second reading of each file, by PyYAML.
"""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import yaml

NPM = ["openclaw@2026.3.13", "openclaw@2026.9.6", "@wecom/wecom-openclaw-plugin@2026.7.2"]
PYPI = ["nanobot-ai==0.5.0"]
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def download(package: str, downloads: Path) -> Path:
    """Returns the package's folder of skills. Nothing in the package is run."""
    folder = downloads / re.sub(r"\W", "-", package)
    if not list(folder.glob("*/skills")):
        folder.mkdir(parents=True, exist_ok=True)
        if package in NPM:
            fetch = ["npm", "pack", "--silent", package]
            subprocess.run(fetch, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            with tarfile.open(next(folder.glob("*.tgz"))) as tar:
                tar.extractall(folder, (m for m in tar if m.name.startswith("package/skills/")))
        else:
            fetch = ["download", "--quiet", "--no-deps", "--only-binary=:all:", package]
            subprocess.run([sys.executable, "-m", "pip", *fetch, "--dest", folder], check=True)
            with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
                wheel.extractall(folder, (n for n in wheel.namelist() if "/skills/" in n))
    return next(folder.glob("*/skills"))


def field(text: str, key: str) -> Any:
    """Each key is read alone, as descriptions are often no valid YAML."""
    front = re.match(r"---\n(.*?\n)---", text, re.DOTALL)
    entry = front and re.search(rf"^{key}:.*?(?=^[a-z]|\Z)", front[1], re.DOTALL | re.MULTILINE)
    return yaml.safe_load(entry[0])[key] if entry else None


def lacks(text: str) -> list[str]:
    """All that this machine lacks. The skill must be off, and name one of them, if there is any."""
    metadata = field(text, "metadata") or {}
    needs = metadata.get("openclaw") or metadata.get("clawdbot") or metadata.get("nanobot") or {}
    requires = {} if needs.get("always") else needs.get("requires", {})

    def missing(key: str) -> list[str]:
        return [name for name in requires.get(key, []) if not shutil.which(name, path=PATH)]

    systems = [] if "linux" in needs.get("os", []) else needs.get("os", [])
    any_bins = missing("anyBins") if missing("anyBins") == requires.get("anyBins") else []
    settings = [*requires.get("env", []), *requires.get("config", [])]
    return [*systems, *missing("bins"), *any_bins, *settings]


def check(parlor: Path, skills: Path) -> int:
    with tempfile.TemporaryDirectory() as empty:
        command = [parlor, Path("skills"), Path("validate"), skills]
        listing = subprocess.check_output(command, cwd=empty, env={}, text=True)
    rows = (line.split("\t") for line in listing.splitlines())
    verdicts = {name: (state, detail) for state, name, _, detail in rows}

    files = list(skills.glob("*/SKILL.md"))
    assert files and len(files) == len(verdicts), listing
    for file in files:
        text = file.read_text()
        (state, detail), lacking = verdicts[field(text, "name") or file.parent.name], lacks(text)
        assert state == ("off" if lacking else "ready") and detail, (file, state, lacking)
        assert not lacking or any(lack in detail for lack in lacking), (file, detail, lacking)
    return len(files)


def main() -> None:
    parlor, downloads = (Path(argument).resolve() for argument in sys.argv[1:])
    for package in NPM + PYPI:
        print(f"{package}: {check(parlor, download(package, downloads))} skills as expected")


if __name__ == "__main__":
    main()
