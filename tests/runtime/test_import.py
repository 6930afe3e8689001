import os
import subprocess
import sys


def test_importing_the_package_writes_nothing(tmp_path):
    names = ("HOME", "XDG_CACHE_HOME", "TMPDIR", "LOCALAPPDATA")
    env = os.environ | dict.fromkeys(names, str(tmp_path))
    env |= {"TFAGENTS_CACHE": str(tmp_path / "cache"), "TF_XLA_FLAGS": ""}
    code = "import os, tfagents_lite; print(os.environ['TF_XLA_FLAGS'])"
    flags = subprocess.check_output([sys.executable, "-B", "-c", code], env=env, text=True)
    assert (tmp_path / "cache").as_posix() in flags  # The cache is on.
    assert not list(tmp_path.iterdir())
