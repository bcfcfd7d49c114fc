"""Prints docs/formats/operators.md from the operators to which each format gives a meaning."""

from eqsat.formats.debugprint.meanings import MEANINGS
from eqsat.formats.debugprint.scalars import SCALARS
from eqsat.formats.mxnet.operators import MXNET
from eqsat.formats.nnabla.operators import NNABLA
from eqsat.formats.relay.operators import RELAY

PREAMBLE = """# Operators of other frameworks

`python docs/vocabularies.py` writes this page from the code. Rules rewrite the operators below, and any other passes
through. So does a listed one in a layout other than channels first, or with an attribute that is not modelled, such as
upsampling that is not nearest. Frameworks disagree on a clip whose limits are reversed, and on a reflecting pad as long
as its axis, so those pass through too. Such a graph is not verified, and conversion to ONNX names the operator."""
NAMES = {"Relay": RELAY.meanings, "MXNet": MXNET.meanings, "NNabla": NNABLA.meanings, "Debugprints": MEANINGS | SCALARS}

if __name__ == "__main__":
    print(PREAMBLE)
    for heading, names in NAMES.items():
        print(f"\n## {heading}\n\n" + " ".join(f"`{name}`" for name in sorted(names, key=str.lower)))
