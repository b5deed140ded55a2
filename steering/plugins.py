"""A user's own function, named as module:function. Code that lies beside the job travels with it, as text."""

import importlib
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from modulefinder import ModuleFinder
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from steering.cache import cache_folder, put
from steering.errors import InputError
from steering.identity import key
from steering.rows import read_text

TAKEN = {*sys.stdlib_module_names, "orchestrator", "steering", "warehouse", "workers"}


def is_plugin(name: str) -> bool:
    return ":" in name


class _Finder(ModuleFinder):
    def find_module(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().find_module(*arguments, **options)
        except AttributeError as error:  # It stumbles over a folder that has no __init__.py.
            raise ImportError from error


@dataclass(frozen=True)
class Plugin:
    name: str
    key: int  # of its code, so that an edit sets aside what the old code made
    sources: dict[str, str] = field(compare=False, repr=False)  # by path; none if the module is installed

    @classmethod
    def find(cls, name: str, folder: Path) -> "Plugin":
        module, finder = name.partition(":")[0], _Finder([str(folder := folder.resolve())])
        if (top := module.partition(".")[0]) in TAKEN and (folder / f"{top}.py").exists():
            raise InputError(f"Python has another module called {top}; rename {top}.py")
        try:
            finder.import_hook(module)
        except SyntaxError as error:
            raise InputError(f"{error.filename}:{error.lineno}: {error.msg}") from error
        except (ImportError, ValueError):
            installed = sys.modules[_function(cls(name, 0, {})).__module__].__file__
            return cls(name, key(name, installed and read_text(Path(installed))), {})
        files = sorted(Path(file) for each in finder.modules.values() if (file := vars(each)["__file__"]))
        sources = {str(file.relative_to(folder)): read_text(file) for file in files}
        _function(plugin := cls(name, key(name, sources), sources))
        return plugin

    def __call__(self, *arguments: Any) -> Any:
        try:
            return _function(self)(*arguments)
        except InputError:
            raise
        except Exception as error:
            raise _blamed(self, error) from error


@cache
def _function(plugin: Plugin) -> Callable[..., Any]:
    """It runs from a copy, which is the code that its key stands for whatever is edited meanwhile."""
    if plugin.sources:
        folder = cache_folder() / "plugins" / f"{plugin.key:016x}"
        for path, text in plugin.sources.items():
            put(folder / path, text.encode())
            sys.modules.pop(path.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
        sys.path.insert(0, str(folder))
        importlib.invalidate_caches()
    try:
        function: Callable[..., Any] = resolve_name(plugin.name)
    except Exception as error:
        raise _blamed(plugin, error) from error
    if not callable(function):
        raise InputError(f"{plugin.name} is not a function")
    return function


def _blamed(plugin: Plugin, error: Exception) -> InputError:
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if f"{plugin.key:016x}" in frame.filename]
    where = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    return InputError(f"{plugin.name} failed{where}: {type(error).__name__}: {error}")
