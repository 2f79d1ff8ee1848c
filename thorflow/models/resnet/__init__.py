"""ResNets: the network, other libraries' names for its weights, and its ONNX graph."""
