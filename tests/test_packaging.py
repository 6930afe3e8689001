import json
import os
import shutil
import subprocess
import sys


def test_a_wheel_trains_and_evaluates_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("tfagents_lite", "networks", "specs"):
        shutil.copytree(folder, source / folder)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(name, source)
    install = ["install", "--quiet", "--no-deps", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "tfagents_lite"}

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *command], cwd=tmp_path, env=environment)

    assert str(site).encode() in run("-c", "import tfagents_lite; print(tfagents_lite.__file__)")
    run(site / "bin/tfagents-train", "--env=CartPole-v1", "--steps=500", "--root_dir=run")
    assert (
        json.loads(run(site / "bin/tfagents-eval", "--root_dir=run", "--json"))["mean_return"] > 0
    )
