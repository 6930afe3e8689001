"""Every trick and private name of TensorFlow, Keras and LiteRT, each with its reason."""
