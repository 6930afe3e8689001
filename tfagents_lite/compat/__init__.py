"""The modules that an environment written for TF-Agents imports. They need no TensorFlow.

`from tfagents_lite.compat import array_spec, py_environment, time_step, utils, wrappers`
"""
