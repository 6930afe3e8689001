"""Networks, which may hold layers of Keras 3 and of tf_keras."""
