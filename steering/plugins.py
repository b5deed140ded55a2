"""A user's own function, named as module:function. Code that lies beside the job travels with it, as text."""

import ast
import importlib
import inspect
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.util import resolve_name as absolute_name
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from steering.cache import cache_folder, put
from steering.datasets.rows import read_text
from steering.errors import InputError
from steering.identity import key

TAKEN = {*sys.stdlib_module_names, "orchestrator", "steering", "warehouse", "workers"}


def is_plugin(name: str) -> bool:
    return ":" in name


@dataclass(frozen=True)
class Plugin:
    name: str
    key: int  # of its code, so that an edit sets aside what the old code made
    sources: dict[str, str] = field(compare=False, repr=False)  # by path; none if the module is installed

    @classmethod
    def find(cls, name: str, folder: Path) -> "Plugin":
        module = name.partition(":")[0]
        folder = folder.resolve()
        top = module.partition(".")[0]
        if top in TAKEN and (folder / f"{top}.py").exists():
            raise InputError(f"Python has another module called {top}; rename {top}.py")
        imported = _imported_files(module, [folder, *_own_code_on_the_path()])
        if _file_of(module, folder):
            sources = {str(file.relative_to(folder)): read_text(file) for file, root in imported if root == folder}
            code: list[Any] = [sources]
            others = [file for file, root in imported if root != folder]
        else:
            sources = {}
            installed = sys.modules[_function(cls(name, 0, {})).__module__].__file__
            code = [installed and read_text(Path(installed))]
            others = [file for file, _ in imported if str(file) != installed]
        plugin = cls(name, key(name, *code, *map(read_text, others)), sources)
        _function(plugin)
        return plugin

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(_function(self)).parameters.values())

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        try:
            return _function(self)(*arguments, **named)
        except InputError:
            raise
        except Exception as error:
            raise _blamed(self, error) from error


def _own_code_on_the_path() -> list[Path]:
    """The folders of PYTHONPATH and of editable installs. Those that pip fills hold libraries, and are left out."""
    not_own = [Path(sysconfig.get_path("stdlib")), cache_folder()]
    folders = [Path(entry).resolve() for entry in sys.path if entry]
    folders = [folder for folder in folders if not any(map(folder.is_relative_to, not_own))]
    return [folder for folder in folders if folder.is_dir() and not any(folder.glob("*.dist-info"))]


def _file_of(module: str, root: Path) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next((file for file in (path / "__init__.py", Path(f"{path}.py")) if file.is_file()), None)


def _imported_files(module: str, roots: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Return the files under these roots that importing a module may run, each with its root."""
    found: dict[Path, Path] = {}
    wanted = [module]
    for name in wanted:
        parts = name.split(".")
        if not all(parts) or parts[0] in TAKEN:
            continue
        wanted += [parent for parent in [".".join(parts[:-1])] if parent not in wanted]
        for root in roots:
            file = _file_of(name, root)
            if file:
                found[file] = root
                package = name if file.name == "__init__.py" else ".".join(parts[:-1])
                wanted += [each for each in dict.fromkeys(_imports(file, package)) if each not in wanted]
                break
    return sorted(found.items(), key=lambda entry: entry[0].relative_to(entry[1]))


def _imports(file: Path, package: str) -> Iterator[str]:
    """Yield the modules that a file names. What follows `from x import` may be one too."""
    try:
        tree = ast.parse(read_text(file), file)
    except SyntaxError as error:
        raise InputError(f"{file}:{error.lineno}: {error.msg}") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                source = absolute_name("." * node.level + (node.module or ""), package)
            except ImportError:  # Running it will say what is wrong.
                continue
            yield source
            yield from (f"{source}.{alias.name}" for alias in node.names)


@cache
def _function(plugin: Plugin) -> Callable[..., Any]:
    """It runs from a copy, which is the code that its key stands for whatever is edited meanwhile."""
    if plugin.sources:
        folder = cache_folder() / "plugins" / f"{plugin.key:016x}"
        for path, text in plugin.sources.items():
            put(folder / path, text.encode())
            parts = Path(path).with_suffix("").parts
            for length in range(1, len(parts) + 1):  # Another plug-in may have had modules of these names.
                sys.modules.pop(".".join(parts[:length]), None)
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
