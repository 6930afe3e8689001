"""Encoders turn an observation into a vector of features."""
