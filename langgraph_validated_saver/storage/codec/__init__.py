"""Turns values into bytes and back, in the format of the user's serializer.

With LangGraph's own serializer the codec does the work itself. That is faster for chat messages,
and it brings back values that the serializer would hand back as raw data. Any other serializer is
simply called.
"""

from .classes import class_shape
from .codec import Codec, Packed
from .packer import UnstorableValueError
from .serializers import PlainDataSerializer

__all__ = ["Codec", "Packed", "PlainDataSerializer", "UnstorableValueError", "class_shape"]
