"""Modules that several packages provide, and which overwrite each other when two are installed.

The build hook runs this file alone, so it imports nothing of perfkit.
"""

import sys
from importlib import metadata

BUILDS = {
    "cv2": (
        "opencv-python-headless",
        "opencv-python",
        "opencv-contrib-python",
        "opencv-contrib-python-headless",
    ),
    "onnxruntime": (
        "onnxruntime",
        "onnxruntime-gpu",
        "onnxruntime-directml",
        "onnxruntime-openvino",
        "onnxruntime-rocm",
        "onnxruntime-migraphx",
    ),
}


def installed(module: str, folders: list[str] | None = None) -> list[str]:
    path = folders or sys.path
    return [
        n for n in BUILDS[module] if any(True for _ in metadata.distributions(name=n, path=path))
    ]


def build_to_use(package: str, folders: list[str]) -> str:
    """The package, or another build of it if only that is installed in these folders."""
    present = [
        name
        for module in BUILDS
        if package in BUILDS[module]
        for name in installed(module, folders)
    ]
    return present[0] if present and package not in present else package


def clashes() -> list[str]:
    """For each module that is installed twice, what that does and how to mend it."""
    found = []
    for module in BUILDS:
        names = installed(module)
        if len(names) > 1 and not _are_aliases(names):
            found.append(
                f"{' and '.join(names)} are installed together. They overwrite each other's "
                f"{module}, so its windows or its GPU support may be gone. perfkit works with any "
                f"one of them. To keep {names[-1]}: pip uninstall -y {' '.join(names)}, and then "
                f"pip install {names[-1]}"
            )
    return found


def _are_aliases(names: list[str]) -> bool:
    """conda registers its one OpenCV under several names."""
    return all("conda" in (metadata.distribution(n).read_text("INSTALLER") or "") for n in names)
