#!/usr/bin/env python3
"""Start perfkit from a checkout, with nothing installed but Python.

python3 start.py          open the course in JupyterLab
python3 start.py demo     detect people in the sample clip and write a report
python3 start.py test     run the tests
python3 start.py --help   list the other commands
"""

import ast
import hashlib
import itertools
import os
import platform
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
JETSON = Path("/etc/nv_tegra_release")
WHEELS_ONLY = "--only-binary=:all:"  # Building one takes minutes, and mostly ends in an error.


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


def pip(*words: object, quiet: bool = False) -> bool:
    return succeeds(PYTHON, "-m", "pip", "--disable-pip-version-check", *words, quiet=quiet)


def installs(*words: str) -> bool:
    """uv is much quicker. pip knows more about proxies and mirrors, so it has the last try."""
    wheels = WHEELS_ONLY, "--no-binary=perfkit"  # Otherwise uv would not build the checkout.
    uv = (PYTHON, "-m", "uv", "pip", "install", "--python", PYTHON, *wheels)
    if pip("install", "--quiet", WHEELS_ONLY, "uv") and succeeds(*uv, *words, env=uv_environment()):
        return True
    return pip("install", WHEELS_ONLY, *words)


def without_a_wheel(requirements: "list[str]") -> "list[str]":
    """Those that cannot be installed here, by their own fault or by that of a dependency."""

    def lacks_one(requirement: str) -> bool:
        words = "install", "--dry-run", WHEELS_ONLY, requirement
        return not any(pip(*words, quiet=True) for _ in range(2))  # Once may be a time-out.

    with ThreadPoolExecutor(4) as pool:
        return list(itertools.compress(requirements, pool.map(lacks_one, requirements)))


def install_what_exists(extra: str) -> None:
    """After a failed install: name the cause, or go on without the extra's missing packages."""
    import tomllib

    if not pip("index", "versions", "pip", "--retries=1", quiet=True):
        raise SetupError(
            "pip could not install the dependencies, and cannot reach its index. Check the "
            "network and any proxy, then run the same command again."
        )
    print("Looking for the packages that cannot be installed here.", file=sys.stderr)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    system = f"{platform.platform(terse=True)} ({platform.machine()})"
    here = f"Python {platform.python_version()} on {system}"
    optional = project["optional-dependencies"][extra]
    missing = without_a_wheel([*project["dependencies"], *optional])
    needed = [each for each in missing if each not in optional or extra == "dev"]
    if needed:
        raise SetupError(
            f"There is no wheel of {', '.join(needed)} for {here}, or of a package that it needs. "
            f"The network is not at fault. Delete {VENV}, and try another version of Python: 3.12 "
            "has the most wheels. On a Mac, a newer macOS may have them."
        )
    rest = [each for each in optional if each not in missing]
    if not missing or not installs("--editable", str(ROOT), *rest):
        raise SetupError(
            "pip could not install the dependencies; its message is above. Each has a wheel, and "
            "the network works. Check the free disk space, then run the same command again."
        )
    print(
        f"Going on without {', '.join(missing)}: there is no wheel for {here}. A chapter that "
        "needs one of those says so in its first cell, and the others work. "
        f"To try again, delete {VENV}.",
        file=sys.stderr,
    )


def install(extra: str) -> None:
    """Install perfkit with an extra, unless that was done here for the same requirements."""
    recipe = (ROOT / "pyproject.toml").read_bytes()
    wanted = hashlib.sha256(recipe + os.fsencode(ROOT)).hexdigest()
    stamp = VENV / f"perfkit-{extra}.stamp"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing perfkit[{extra}].", file=sys.stderr)
    if not installs("--editable", f"{ROOT}[{extra}]"):
        install_what_exists(extra)
    stamp.write_text(wanted)


def too_old() -> SetupError:
    said = f"perfkit needs Python 3.11 or later, and this is {sys.version.split()[0]}. "
    if not JETSON.exists():
        return SetupError(said + "Get a newer one from python.org or your package manager.")
    return SetupError(
        said + "On a Jetson, leave JetPack's Python as it is, and give perfkit one of its own:\n"
        "  python3 -m pip install --user uv    # With JetPack 4, use uv's own installer.\n"
        "  ~/.local/bin/uv run --no-project --python 3.12 start.py\n"
        "From JetPack 5 on, your scripts can still be diagnosed in its Python, with TensorRT:\n"
        "  .venv/bin/perfkit diagnose app.py --python /usr/bin/python3"
    )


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
            raise too_old()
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
