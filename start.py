#!/usr/bin/env python3
"""Start perfkit from a checkout, with nothing installed but Python.

python3 start.py          open the course in JupyterLab
python3 start.py demo     detect people in the sample clip and write a report
python3 start.py test     run the tests
python3 start.py --help   list the other commands
"""

import ast
import hashlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


class SetupError(Exception):
    pass


def succeeds(*command: object, quiet: bool = False, env: "dict[str, str] | None" = None) -> bool:
    # stdout belongs to perfkit: `--json` promises one object there and nothing else.
    out = subprocess.DEVNULL if quiet else sys.stderr
    try:
        return (
            subprocess.call([str(part) for part in command], stdout=out, stderr=out, env=env) == 0
        )
    except OSError:
        return False


def make_environment() -> None:
    if succeeds(PYTHON, "-c", "import pip", quiet=True):
        return
    print(f"Making a Python environment in {VENV}", file=sys.stderr)
    for stamp in VENV.glob("perfkit-*.stamp"):
        stamp.unlink()
    if not succeeds(sys.executable, "-m", "venv", VENV):
        raise SetupError(
            f"Could not make {VENV}. On Debian and Ubuntu, run `sudo apt install python3-venv`. "
            "If that folder is left from another Python, delete it. Then try again."
        )


def uv_environment() -> "dict[str, str]":
    """uv reads none of pip's settings, so it is given pip's index and certificates."""
    asked = [str(PYTHON), "-m", "pip", "config", "list"]
    listed = subprocess.run(asked, capture_output=True, text=True).stdout
    found = dict(re.findall(r"(?m)^(?:global|install)\.([\w-]+)=(.*)$", listed))
    found.update(re.findall(r"(?m)^:env:\.([\w-]+)=(.*)$", listed))
    names = {"index-url": "UV_DEFAULT_INDEX", "cert": "SSL_CERT_FILE"}
    settings = {names[key]: ast.literal_eval(found[key]) for key in names if key in found}
    return {**settings, **os.environ}


def install(extra: str) -> None:
    """Install perfkit with an extra, unless that was done here for the same requirements."""
    recipe = (ROOT / "pyproject.toml").read_bytes()
    wanted = hashlib.sha256(recipe + os.fsencode(ROOT)).hexdigest()
    stamp = VENV / f"perfkit-{extra}.stamp"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing perfkit[{extra}].", file=sys.stderr)
    pip = (PYTHON, "-m", "pip", "install", "--disable-pip-version-check")
    uv = (PYTHON, "-m", "uv", "pip", "install", "--python", PYTHON)
    package = ("--editable", f"{ROOT}[{extra}]")
    # uv is several times quicker. pip knows more about proxies and mirrors, so it has the last try.
    done = succeeds(*pip, "--quiet", "uv") and succeeds(*uv, *package, env=uv_environment())
    if not done and not succeeds(*pip, *package):
        raise SetupError(
            "pip could not install the dependencies; its message is above. Check the network "
            "and the free disk space, then run the same command again."
        )
    stamp.write_text(wanted)


def hand_over(arguments: "list[str]") -> int:
    command = [str(PYTHON), "-m", *arguments]
    os.environ["PATH"] = str(PYTHON.parent) + os.pathsep + os.environ.get("PATH", "")
    if os.name != "nt":
        os.execv(PYTHON, command)
    # Windows has no exec. Its console sends Ctrl-C to the child too, which handles it.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call(command)


def main(arguments: "list[str]") -> int:
    testing = arguments[:1] == ["test"]
    try:
        if sys.version_info < (3, 11):  # noqa: UP036 - this file meets any Python
            raise SetupError(
                f"perfkit needs Python 3.11 or later, and this is {sys.version.split()[0]}. "
                "Get a newer one from python.org or your package manager."
            )
        make_environment()
        install("course")
        if testing:
            install("dev")
    except (SetupError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if testing:
        os.chdir(ROOT)
        # Later words win, so -n0 runs the tests in one process.
        return hand_over(["pytest", "--numprocesses=2", "--dist=worksteal", *arguments[1:]])
    return hand_over(["perfkit", *(arguments or ["lab"])])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
