"""The engine stands alone."""

import ast
import sys

from perfkit.program.export import ENGINE

LIBRARIES = {"numpy", "cv2", "av", "openvino"}


def test_its_modules_import_only_four_libraries_and_each_other():
    for file in ENGINE.glob("*.py"):
        module = ast.parse(file.read_text("utf-8"))
        for node in ast.walk(module):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert node.level == 1, file.name
            elif isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", node.names[0].name).partition(".")[0]
                # Inside a function, a feature may ask for a package of its own.
                extras = (
                    set()
                    if node in module.body
                    else {"PIL", "pillow_heif", "pandas", "supervision"}
                )
                assert name in {*sys.stdlib_module_names, *LIBRARIES, *extras}, (file.name, name)
