import numpy as np
import pytest
import tensorflow as tf

from tests.runtime.test_compile_cache import python, users_environment
from tfagents_lite.runtime import xla
from tfagents_lite.runtime.compiled_function import CompiledFunction
from tfagents_lite.specs.frames import Frame

FRAMES = Frame([], np.zeros((1, 0), np.uint8), np.zeros((1, 0), np.float32))

COUNTING = """
import logging, resource, signal, sys
import numpy as np
from tfagents_lite.runtime import quiet
import tensorflow as tf
from tests.runtime.test_leaving_xla import FRAMES
from tfagents_lite.runtime.compiled_function import CompiledFunction

logging.getLogger("tfagents_lite").addHandler(logging.StreamHandler(sys.stdout))
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

def count(device):
    with tf.device(device):
        counter = tf.Variable(0)
    call = CompiledFunction(lambda _: {"count": tf.cast(counter.assign_add(1), tf.float32)})
    with tf.device("CPU:0"):
        print("counted", [int(call(FRAMES)["count"]) for _ in range(2)])

count("CPU:1")
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))  # A quota.
quiet.start_xla()
count("CPU:0")
"""


def test_neither_a_variable_on_another_device_nor_a_full_cache_ends_a_run(tmp_path):
    printed = python("-B", "-c", COUNTING, env=users_environment(tmp_path))
    assert printed.count("counted [1, 2]") == printed.count("plain TensorFlow") == 2


def test_a_fault_that_is_not_xlas_is_raised_without_blaming_it(caplog):
    def faulty(frames):
        return {"number": tf.strings.to_number(tf.strings.as_string(tf.size(frames.memory)) + "x")}

    with pytest.raises(tf.errors.InvalidArgumentError, match="could not correctly convert"):
        CompiledFunction(faulty)(FRAMES)
    assert "XLA cannot" not in caplog.text


@pytest.mark.parametrize(
    ("images", "learns", "suits"), [(1, False, True), (2, False, False), (1, True, False)]
)
def test_only_the_convolution_of_one_image_runs_under_xla(images, learns, suits):
    kernel = tf.Variable(tf.ones((3, 3, 1, 2)))

    def convolve(batch):
        features = tf.nn.conv2d(batch, kernel, 1, "VALID")
        return tf.gradients(features, kernel) if learns else features

    concrete = tf.function(convolve).get_concrete_function(tf.TensorSpec((images, 8, 8, 1)))
    assert xla.suits_xla(concrete) == suits
