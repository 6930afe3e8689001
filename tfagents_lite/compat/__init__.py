"""The interface of TF-Agents. In a program's imports, replace `tf_agents` by this package.

Modules are loaded on first use. Those that an environment needs do not load TensorFlow.
"""

from typing import Any

from tfagents_lite.compat import importer

importer.install()


def __getattr__(name: str) -> Any:
    return importer.attribute("", name)


def __dir__() -> list[str]:
    return importer.contents("")
