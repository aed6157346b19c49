"""Fits perfkit's requirements to the environment that `pip install .` is installing into.

Several packages provide OpenCV or ONNX Runtime, and a requirement cannot say "any of them". And
where pip has to upgrade a package, it takes the newest, which breaks whatever was built for NumPy 1
or needs huggingface-hub 0. pip runs this with the Python that it installs into, so a requirement
can name the build that is there, and keep its major version. uv, and a wheel that was built
elsewhere, keep the requirements as pyproject.toml lists them.
"""

import runpy
import site
from importlib.metadata import distributions
from pathlib import Path

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement
from packaging.version import Version


class FitTheEnvironment(MetadataHookInterface):
    def update(self, metadata):
        builds = runpy.run_path(str(Path(self.root, "perfkit/machine/builds.py")))
        folders = site.getsitepackages()
        if site.ENABLE_USER_SITE:
            folders.append(site.getusersitepackages())
        for listed in (metadata["dependencies"], *metadata["optional-dependencies"].values()):
            for index, text in enumerate(listed):
                wanted = Requirement(text)
                wanted.name = builds["build_to_use"](wanted.name, folders)
                present = [each.version for each in distributions(name=wanted.name, path=folders)]
                if present:
                    versions = [*present, *(floor.version for floor in wanted.specifier)]
                    wanted.specifier &= f"<{max(Version(each).major for each in versions) + 1}"
                listed[index] = str(wanted)
