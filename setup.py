"""Packaging. Tool settings are in pyproject.toml."""

import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "tfagents_lite/__init__.py").read_text())[0]

EXTRAS = {
    "plot": ["matplotlib>=3.9"],
    "video": ["imageio[ffmpeg]>=2.35", "gymnasium[classic-control]"],
    "multiagent": ["pettingzoo>=1.28", "mpe2>=1.2", "open_spiel>=2.0", "shimmy>=2.1", "pygame-ce"],
    "atari": ["ale-py>=0.12", "opencv-python-headless"],
    "box2d": ["gymnasium[box2d]"],
    "mujoco": ["gymnasium[mujoco]"],
    "popgym": ["popgym>=1.0.7"],
    # Keeping a local Ray on loopback relies on some of its private names.
    "ray": ["ray>=2.61,<2.62"],
}
EXTRAS["all"] = sorted({name for names in EXTRAS.values() for name in names})
EXTRAS["dev"] = [
    *EXTRAS["all"],
    *("pytest>=8", "pytest-xdist", "hypothesis", "ruff", "mypy", "build"),
    *("nbclient", "nbformat", "ipykernel"),
]

setup(
    name="tfagents_lite",
    version=VERSION,
    description="Reinforcement learning for TensorFlow 2 and Keras",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    packages=find_packages(include=["tfagents_lite", "tfagents_lite.*"]),
    package_data={"tfagents_lite": ["py.typed"]},
    python_requires=">=3.11",
    install_requires=[
        "tensorflow>=2.22,<2.23",
        "tf-keras>=2.22,<2.23",
        "ai-edge-litert>=2.4",
        "gymnasium>=1.4",
        "numpy>=2",
        "absl-py>=2",
        "cloudpickle>=3",
        "filelock>=3.16",
        "psutil>=6",
        "tensorboard>=2.20",
        "tqdm>=4.66",
    ],
    extras_require=EXTRAS,
    entry_points={
        "console_scripts": [
            f"tfagents-{name} = tfagents_lite.bin.{name}:main"
            for name in ("train", "eval", "export", "plot")
        ]
    },
)
