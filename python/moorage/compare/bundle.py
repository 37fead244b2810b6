"""Bundle a user's plugin with the local modules that it imports, so that a worker can load it."""

import copy
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from msgspec import Struct

from moorage.config.plugin_names import BUILT_IN
from moorage.loader.specs import PluginSource, file_in, find_plugins, split_spec

_NEVER_BUNDLED = ("moorage", "__main__", "__mp_main__")


class PluginBundle(Struct, frozen=True):
    """A plugin, and the files that it needs from `folder`. A file in `source` is relative to that folder."""

    source: PluginSource
    folder: str = ""
    files: dict[str, bytes] = {}
    installed: tuple[bytes, ...] = ()
    """The code of a plugin that workers must have installed. Only hashed, so that resuming notices a change."""


def pack(source: PluginSource) -> PluginBundle:
    """Load a plugin once, to learn which files it consists of."""
    if not isinstance(source, str | os.PathLike):
        return PluginBundle(source)
    spec = os.fspath(source)
    if spec in BUILT_IN:
        return PluginBundle(spec)
    return _pack_file(path, split_spec(spec)[1]) if (path := file_in(spec)) else _pack_module(spec)


def _pack_file(path: Path, class_name: str) -> PluginBundle:
    folder = path.parent.resolve()
    spec = f"{path.name}:{class_name}" if class_name else path.name
    with _fresh_modules(folder):
        find_plugins(folder / spec)
        return PluginBundle(spec, str(folder), {path.name: path.read_bytes(), **_files_imported_from(folder)})


def _pack_module(spec: str) -> PluginBundle:
    folder = Path.cwd()
    with _fresh_modules(folder):
        module_files = (getattr(inspect.getmodule(each), "__file__", None) for each in find_plugins(spec))
        installed = tuple(Path(file).read_bytes() for file in module_files if file and Path(file).is_file())
        return PluginBundle(spec, str(folder), _files_imported_from(folder), installed)


def _files_imported_from(folder: Path) -> dict[str, bytes]:
    paths = sorted(path for path in _modules_in(folder).values() if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@contextmanager
def unpacked(bundle: PluginBundle) -> Iterator[PluginSource]:
    """Unpack a fresh copy of a plugin, which shares no state with the copies of other runs."""
    if not bundle.files or not isinstance(bundle.source, str):
        yield copy.deepcopy(bundle.source)
        return
    with ExitStack() as stack:
        folder = Path(bundle.folder)
        # Use the original files if they are present and unchanged, so that a plugin finds data files in its folder.
        if not all(_has_content(folder / name, content) for name, content in bundle.files.items()):
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="moorage-")))
            for name, content in bundle.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
        stack.enter_context(_fresh_modules(folder))
        if file_in(bundle.source):
            yield str(folder / bundle.source)
        else:
            sys.path.insert(0, str(folder))
            stack.callback(sys.path.remove, str(folder))
            yield bundle.source


def _has_content(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False


@contextmanager
def _fresh_modules(folder: Path) -> Iterator[None]:
    """Within the block, what is imported from `folder` is loaded anew; afterwards it is forgotten."""
    earlier = {name: sys.modules.pop(name) for name in _modules_in(folder)}
    try:
        yield
    finally:
        for name in _modules_in(folder):
            del sys.modules[name]
        sys.modules.update(earlier)


def _modules_in(folder: Path) -> dict[str, Path]:
    """The loaded modules that were found directly under `folder`, each with its file or, lacking one, its directory."""
    found, prefix = {}, str(folder).rstrip(os.sep) + os.sep
    for name, module in list(sys.modules.items()):
        spec = vars(module).get("__spec__") if isinstance(module, ModuleType) else None
        if spec is None or name.partition(".")[0] in _NEVER_BUNDLED:
            continue
        stem = prefix + name.replace(".", os.sep)
        if spec.origin in (f"{stem}.py", f"{stem}{os.sep}__init__.py"):
            found[name] = Path(spec.origin)
        elif spec.origin is None and stem in (spec.submodule_search_locations or ()):
            found[name] = Path(stem)
    return found
