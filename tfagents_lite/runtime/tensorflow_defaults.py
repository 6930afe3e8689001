"""Settings that TensorFlow reads from the environment. The user's own values are kept."""

import os
import platform

from tfagents_lite.runtime import compile_cache

# XLA leaves half of an AVX-512 register unused unless told otherwise. Other CPUs ignore this.
_VECTOR_WIDTH = "--xla_cpu_prefer_vector_width"


def apply() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if platform.machine() in ("x86_64", "AMD64"):
        # TensorFlow leaves it off on many CPUs, where it halves the time of a convolution.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    flags = os.environ.get("XLA_FLAGS", "")
    is_file_name = flags.strip() and not flags.lstrip().startswith("-")
    if _VECTOR_WIDTH not in flags and not is_file_name:
        os.environ["XLA_FLAGS"] = f"{_VECTOR_WIDTH}=512 {flags}".strip()
    compile_cache.enable()
