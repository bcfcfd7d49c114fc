"""The variables that the rule files share."""

from eqsat.ops import BINARY, UNARY, Add, Conv, ConvTranspose, Identity, LogSoftmax, MatMul, Mul, Softmax, Sub
from eqsat.rules import CONSTANT, FILL, SCALAR, any_of, variable, variables

x, y, z, a, b = variables("x y z a b")
c, d, w, v = variables("c d w v", CONSTANT)
k, fill = variable("k", SCALAR), variable("fill", FILL)
p, q, s, t, axis, axes, keep = variables("p q s t axis axes keep")
index, sizes, windows, pads, mode, value = variables("index sizes windows pads mode value")
sliding, other, groups, kernel, counts, lengths, method = variables("sliding other groups kernel counts lengths method")
f = any_of("f", (op for op in UNARY if op is not Identity))
g = any_of("g", BINARY)
affine, plus = any_of("affine", (Add, Mul)), any_of("plus", (Add, Sub))
conv, product = any_of("conv", (Conv, ConvTranspose)), any_of("product", (MatMul, Conv, ConvTranspose))
softmax = any_of("softmax", (Softmax, LogSoftmax))
