"""The one way to ONNX: from a traced graph, with a rule for each operator."""
