"""Proofs of rules with z3. docs/proofs.md says what one covers.

cases.py runs a rule on small instances of its pattern, and edges.py takes those to the edge of its guards.
symbolic.py turns both sides into arrays of formulas, and scalars.py two formulas into a claim. solver.py decides it
in one of theories.py's models of arithmetic. record.py keeps verdicts for as long as fingerprint.py sees no change.
"""

from eqsat.workbench.proofs.prover import prove
from eqsat.workbench.proofs.verdict import Proof

__all__ = ["Proof", "prove"]
