"""`@flat`: each value becomes an entry."""

from math import prod

from vfs.arrays.array import Window
from vfs.model import Derivation, KeyVariable, Scope, Variable
from vfs.steps.results import DerivedKey


def flat(variable: Variable) -> Variable:
    shape = variable.spec.shape
    if not isinstance(variable, KeyVariable):
        scope = Scope.TRAIN if variable.scope is Scope.TRAIN else Scope.DATASET
        return variable.part(0, (prod(shape),), scope)
    made = DerivedKey(
        variable,
        "flat",
        variable.spec._replace(shape=(0,)),
        flat,
        lambda key: Window(variable.array(), 0, key.spec.shape),
        lambda counts: counts * prod(shape[1:]),
    )
    made.made_of = Derivation(variable, flat)
    return made
