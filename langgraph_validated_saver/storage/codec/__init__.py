"""Turns values into bytes and back, as the user's serializer would, only faster."""

from .codec import Codec, Packed
from .shapes import class_shape

__all__ = ["Codec", "Packed", "class_shape"]
