"""Starts the recorder in each Python that has this folder on its path. Run, it runs the script.

Any child of the script may import this file, so its syntax suits every Python.
"""

import os
import sys

NAME = "_perfkit_recorder"
HERE = os.path.dirname(os.path.abspath(__file__))


def start_the_recorder():  # type: () -> None
    import importlib.util

    if NAME not in sys.modules:
        file = os.path.join(os.path.dirname(HERE), "__init__.py")
        spec = importlib.util.spec_from_file_location(NAME, file)
        assert spec
        sys.modules[NAME] = importlib.util.module_from_spec(spec)
        importlib.import_module(NAME + ".sampler").start()


def import_the_hidden_sitecustomize():  # type: () -> None
    """The interpreter may have a module of this name too."""
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this


sys.path[:] = [each for each in sys.path if os.path.abspath(each) != HERE]
if __name__ != "__main__":
    import_the_hidden_sitecustomize()
job = os.path.join(os.environ.get("PERFKIT_RECORDING", ""), "job.json")
if sys.version_info >= (3, 8) and os.path.isabs(job) and os.path.exists(job):
    start_the_recorder()
    if __name__ == "__main__":
        __import__(NAME + ".launch", fromlist=["main"]).main()
