"""Package discovery. pyproject.toml cannot combine `find` with a directory outside the package."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["phd_demo*"]), "phd_demo.examples"],
    package_dir={"phd_demo": "phd_demo", "phd_demo.examples": "examples"},
)
