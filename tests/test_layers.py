"""Imports run one way, and the acting side needs no TensorFlow."""

import re
import subprocess
import sys
from pathlib import Path

LAYERS = [
    *("storage", "specs", "compat", "data", "networks", "losses", "policies", "agents"),
    *("algorithms", "environments", "collectors", "training", "judging", "tuning", "bin"),
]


def test_a_folder_imports_only_from_those_before_it():
    for position, layer in enumerate(LAYERS):
        for path in Path("tfagents_lite", layer).rglob("*.py"):
            imported = set(re.findall(r"from tfagents_lite\.(\w+)", path.read_text()))
            assert not imported & set(LAYERS[position + 1 :]), path


def test_the_acting_side_imports_no_tensorflow():
    code = (
        "import sys, tfagents_lite as tfl, tfagents_lite.collectors.workers.processes\n"
        "tfl.Collector, tfl.ReplayBuffer, tfl.evaluate, tfl.PPOConfig()\n"
        "print({'tensorflow', 'keras', 'tf_keras'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
