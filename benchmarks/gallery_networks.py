"""Ordinary Keras networks, each with the observation that it reads."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import keras
import numpy as np
from keras import layers

SERIES = gym.spaces.Box(-1, 1, (32, 8))
IMAGE = gym.spaces.Box(0, 1, (24, 24, 4))
PHOTO = gym.spaces.Box(0, 1, (32, 32, 3))
VOLUME = gym.spaces.Box(0, 1, (8, 8, 8, 2))
FILM = gym.spaces.Box(0, 1, (4, 10, 10, 2))
VECTOR = gym.spaces.Box(-1, 1, (64,))
IDS = gym.spaces.Box(0, 49_999, (16,), np.int32)


class Exhibit(NamedTuple):
    space: gym.spaces.Box
    body: Callable[[Any], Any]

    def __call__(self) -> keras.Model:
        observation = keras.Input(self.space.shape, dtype=self.space.dtype.name)
        flat = layers.Flatten()(self.body(observation))
        return keras.Model(observation, layers.Dense(64, "relu")(flat))


def _twice(kind: type[layers.Layer], **options: Any) -> Callable[[Any], Any]:
    def body(x: Any) -> Any:
        for _ in range(2):
            x = kind(kernel_size=3, activation="relu", **options)(x)
        return x

    return body


def _after_dense(kind: type[layers.Layer], *arguments: Any) -> Callable[[Any], Any]:
    """The gradient then has to pass through the layer."""
    return lambda x: kind(*arguments)(layers.Dense(32, "relu")(x))


def _attention(x: Any) -> Any:
    x = layers.Dense(32)(x)
    return layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 8)(x, x))


def _mobile_net(x: Any) -> Any:
    return keras.applications.MobileNet(PHOTO.shape, 0.25, include_top=False, weights=None)(x)


GALLERY = {
    "Conv1D": Exhibit(SERIES, _twice(layers.Conv1D, filters=32)),
    "Conv1D-dilated": Exhibit(SERIES, _twice(layers.Conv1D, filters=32, dilation_rate=2)),
    "Conv2D": Exhibit(IMAGE, _twice(layers.Conv2D, filters=16, strides=2)),
    "Conv2D-grouped": Exhibit(IMAGE, _twice(layers.Conv2D, filters=16, strides=2, groups=2)),
    "Conv3D": Exhibit(VOLUME, _twice(layers.Conv3D, filters=8)),
    "Conv2DTranspose": Exhibit(IMAGE, _twice(layers.Conv2DTranspose, filters=4)),
    "SeparableConv2D": Exhibit(IMAGE, _twice(layers.SeparableConv2D, filters=16, strides=2)),
    "DepthwiseConv2D": Exhibit(IMAGE, _twice(layers.DepthwiseConv2D)),
    "ConvLSTM2D": Exhibit(FILM, lambda x: layers.ConvLSTM2D(4, 3)(x)),
    "MaxPooling1D": Exhibit(SERIES, _after_dense(layers.MaxPooling1D, 2)),
    "MaxPooling2D": Exhibit(IMAGE, _after_dense(layers.MaxPooling2D, 2)),
    "MaxPooling3D": Exhibit(VOLUME, _after_dense(layers.MaxPooling3D, 2)),
    "AveragePooling2D": Exhibit(IMAGE, _after_dense(layers.AveragePooling2D, 2)),
    "GlobalMaxPooling2D": Exhibit(IMAGE, _after_dense(layers.GlobalMaxPooling2D)),
    "GlobalAveragePooling1D": Exhibit(SERIES, _after_dense(layers.GlobalAveragePooling1D)),
    "MultiHeadAttention": Exhibit(SERIES, _attention),
    "Embedding": Exhibit(IDS, lambda x: layers.Embedding(50_000, 16)(x)),
    "BatchNormalization": Exhibit(VECTOR, _after_dense(layers.BatchNormalization)),
    "GroupNormalization": Exhibit(SERIES, _after_dense(layers.GroupNormalization, 4)),
    "LSTM": Exhibit(SERIES, lambda x: layers.LSTM(32)(x)),
    "Bidirectional-GRU": Exhibit(SERIES, lambda x: layers.Bidirectional(layers.GRU(16))(x)),
    "MobileNet": Exhibit(PHOTO, _mobile_net),
}
