"""Import every module under DIRECTORY with this interpreter, and compose the first example."""

import os
import sys
from importlib import import_module
from pathlib import Path

os.chdir(sys.argv[1])
sys.path[0] = str(Path.cwd())
assert sys.version_info[:2] == (3, 12), sys.version

paths = sorted(Path().rglob("*.py"))
for path in paths:
    module = import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
    assert Path(module.__file__).is_relative_to(Path.cwd())

example = import_module("phd_demo.formats.example_manifest").read_examples()[0]
pipeline = import_module("phd_demo").Pipeline(engine="compact")
result = pipeline.compose(example.scene, example.subject, **example.settings)
assert result.image != result.scene.to_pil_image()
print(f"Imported {len(paths)} modules and composed an example on Python {sys.version.split()[0]}.")
