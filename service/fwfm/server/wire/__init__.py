"""The request and reply formats. Everything between decoding and encoding is common to them."""

from fwfm.server.wire.base import Reply, Request, Wire
from fwfm.server.wire.native import Explain, Predict
from fwfm.server.wire.open_inference import OpenInference
from fwfm.server.wire.tensorflow import TensorFlow

WIRES: tuple[type[Wire], ...] = (Predict, Explain, TensorFlow, OpenInference)

__all__ = ["WIRES", "Explain", "OpenInference", "Predict", "Reply", "Request", "TensorFlow", "Wire"]
