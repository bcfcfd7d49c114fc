"""A seeded generator of well-typed ONNX graphs, and the judge of what the optimizer makes of them."""
