"""Keeps `pip install .` from overwriting a build of OpenCV or ONNX Runtime that is already there.

Several packages provide each of those modules, and a requirement cannot say "any of them". pip
runs this with the Python that it installs into, so the requirement can name the build there.
uv, and a wheel that was built elsewhere, keep the requirements as pyproject.toml lists them.
"""

import re
import runpy
import site
from pathlib import Path

from hatchling.metadata.plugin.interface import MetadataHookInterface


class KeepInstalledBuilds(MetadataHookInterface):
    def update(self, metadata):
        builds = runpy.run_path(str(Path(self.root, "perfkit/machine/builds.py")))
        folders = site.getsitepackages()
        if site.ENABLE_USER_SITE:
            folders.append(site.getusersitepackages())
        for listed in (metadata["dependencies"], *metadata["optional-dependencies"].values()):
            for index, requirement in enumerate(listed):
                name = re.match(r"[\w-]+", requirement)[0]
                listed[index] = requirement.replace(name, builds["build_to_use"](name, folders), 1)
