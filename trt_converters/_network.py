"""Making a network."""

from ._backend import Network, trt
from ._log import shared_logger


def create_network() -> Network:
    """Return an empty, strongly typed INetworkDefinition. Its builder is `network.builder`."""
    builder = trt.Builder(shared_logger())
    return builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
