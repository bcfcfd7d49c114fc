"""Rules for the kernels that nearly every runtime has: a product or a convolution with its bias, and the composites."""

from eqsat.targets.common.biases import CONVOLUTIONS, LAYOUT, PRODUCTS
from eqsat.targets.common.composites import COMPOSITES

RULES = [*LAYOUT.rules, *PRODUCTS.rules, *CONVOLUTIONS.rules, *COMPOSITES.rules]
