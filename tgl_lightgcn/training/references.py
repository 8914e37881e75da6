"""Whether a user's loss can read the model, which the fused step does not allow."""

import gc
import inspect
import sys
from types import CodeType, FunctionType, ModuleType

from torch.nn import Module

_LIBRARIES = ("torch", "tgl_lightgcn", *sys.stdlib_module_names)


def refers_to(root: object, model: Module) -> bool:
    """Whether ``root`` can reach ``model`` or a parameter of it, by attributes or variables."""
    own = set(map(id, (model, *model.parameters())))
    reached: dict[int, object] = {}  # the values are kept, so that no other gets the same id
    waiting = [root]
    while waiting:
        value = waiting.pop()
        if id(value) in own:
            return True
        if id(value) not in reached:
            reached[id(value)] = value
            waiting += filter(gc.is_tracked, _parts(value))  # numbers and text lead nowhere
    return False


def _parts(value: object) -> list[object]:
    """What ``value`` holds. Only the user's own code is followed into its globals."""
    if isinstance(value, FunctionType):
        names = _names(value.__code__) if _is_users(value) else ()
        held = value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
        return [*held, *map(value.__globals__.get, names)]
    if isinstance(value, ModuleType) or (isinstance(value, type) and not _is_users(value)):
        return []
    return gc.get_referents(value)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*map(_names, filter(inspect.iscode, code.co_consts)))


def _is_users(code: type | FunctionType) -> bool:
    """Whether a class or function is the user's own, and not an installed package's."""
    module = str(code.__module__)
    is_installed = "-packages" in repr(sys.modules.get(module))
    return not (is_installed or module.split(".", maxsplit=1)[0] in _LIBRARIES)
