"""The protocols that callers speak. Each has its requests, replies, errors and routes in one file."""

import numpy as np

from fwfm.catalogue import auction
from fwfm.engine.histograms import PROBABILITY_BOUNDS, observe_all
from fwfm.model import model
from fwfm.protocols import splitting
from fwfm.protocols.json_codec import JsonCodec
from fwfm.protocols.open_inference import OpenInference
from fwfm.protocols.predict import Explain, Predict, Rank
from fwfm.protocols.tensorflow import TensorFlow

CODECS: tuple[type[JsonCodec], ...] = (Predict, Rank, Explain, TensorFlow, OpenInference)


def compile_all_kernels() -> None:
    """Compile or load all that serving can reach, so that no request waits for the compiler."""
    model.compile_kernels()
    auction.compile_kernels()
    splitting.compile_kernels()
    observe_all(np.zeros(0, np.float32), PROBABILITY_BOUNDS, np.zeros(len(PROBABILITY_BOUNDS) + 2))
