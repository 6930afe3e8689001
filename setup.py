"""Packaging. Tool settings are in pyproject.toml."""

import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "tfagents_lite/__init__.py").read_text())[0]

# Every range admits the version that Colab has, so that installing there replaces nothing.
EXTRAS = {
    "plot": ["matplotlib>=3.9"],
    "video": ["imageio[ffmpeg]>=2.35", "gymnasium[classic-control]"],
    "logs": ["pandas>=2.2"],
    "minari": ["minari[hdf5]>=0.5.4", "pillow"],
    "onnx": ["tf2onnx>=1.17", "onnx>=1.18", "onnxruntime>=1.20"],
    "tune": ["optuna>=4.5"],
    "multiagent": ["pettingzoo>=1.28", "mpe2>=1.2", "open_spiel>=2.0", "pygame-ce"],
    "atari": ["ale-py>=0.12", "opencv-python-headless"],
    "box2d": ["gymnasium[box2d]"],
    "mujoco": ["gymnasium[mujoco]"],
    "minigrid": ["minigrid>=3.0"],
    "popgym": ["popgym>=1.0.7"],
    # Keeping a local Ray on loopback relies on some of its private names.
    "ray": ["ray>=2.61,<2.62"],
}
# All that the notebooks need but a pygame. `video` and `multiagent` bring pygame-ce, which would
# overwrite the files of Colab's pygame.
EXTRAS["tutorials"] = [
    *EXTRAS["logs"],
    *EXTRAS["plot"],
    *EXTRAS["tune"],
    "imageio[ffmpeg]>=2.35",
    "open_spiel>=2.0",
    "pettingzoo>=1.28",
]
EXTRAS["all"] = sorted({name for names in EXTRAS.values() for name in names})
# Its Fetch tasks fail on a newer MuJoCo. It is not in `all`, which would hold back the other tasks.
EXTRAS["robotics"] = ["gymnasium-robotics>=1.4", "mujoco<3.12"]
EXTRAS["test"] = ["pytest>=8", "pytest-xdist", "hypothesis", "pyarrow"]
# mkdocstrings formats signatures with ruff. MkDocs 2 has no plugins.
EXTRAS["docs"] = ["mkdocs>=1.6,<2", "mkdocs-material>=9.7", "mkdocstrings[python]>=1.0", "ruff"]
EXTRAS["dev"] = [
    *EXTRAS["all"],
    *EXTRAS["docs"],
    *EXTRAS["test"],
    *("mypy", "build"),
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
        "tensorflow>=2.19,<2.23",
        "tf-keras>=2.19,<2.23",
        "keras>=3.13",
        "ai-edge-litert>=2.4",
        "gymnasium>=1.3",
        "numpy>=2.1",
        "scipy>=1.15",
        "absl-py>=1.4",
        "cloudpickle>=3",
        "filelock>=3.16",
        "platformdirs>=4",
        "psutil>=5.9.5",
        "tensorboard>=2.19",
        "tqdm>=4.66",
    ],
    extras_require=EXTRAS,
    entry_points={
        "console_scripts": [
            f"tfagents-{name} = tfagents_lite.bin.{name}:main"
            for name in ("train", "eval", "export", "plot", "compare", "tune")
        ]
    },
)
