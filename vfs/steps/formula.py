"""The way from the text of a formula, as an alias holds it, to a variable."""

from vfs.model.variable import Variable
from vfs.steps.derivation import Scope
from vfs.steps.elementwise import combined, parsed
from vfs.steps.expression import VariableFormula
from vfs.steps.registry import with_steps


def evaluate(text: str, scope: Scope) -> Variable:
    """Return what a formula makes of the variables that `scope` gives for its names.

    It reads no values. A mistake, or operands that don't fit each other, raise `StepError`.
    """
    return combined(parsed(VariableFormula, text), with_steps(scope))
