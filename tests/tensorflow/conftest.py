import importlib.util

if importlib.util.find_spec("tensorflow") is None:
    # TensorFlow has no build for every version of Python and NumPy that ndflow supports.
    collect_ignore_glob = ["*.py"]
else:
    import tensorflow as tf

    # Before TensorFlow's first op, so that there are devices besides the host on any machine.
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 3
    )
