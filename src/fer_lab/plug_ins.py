"""Makes a plug-in directory importable, and hashes plug-in sources for identities and caches."""

import ast
import importlib
import inspect
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from fer_lab.adapter import unwrap_plug_in
from fer_lab.io.files import hash_file

_INSTALL_DIRECTORIES = ("site-packages", "dist-packages")


_plug_in_directories: dict[Path, bool] = {}
"""Each directory that was activated, and whether that added it to `sys.path`."""


def _is_module_of(directory: Path, name: str, source: str) -> bool:
    """Whether `source` is the file that importing `name` from `directory` would load."""
    package = name.partition(".")[0]
    if package in ("fer_lab", "__main__"):
        return False
    root = os.path.join(directory, package)
    return source == f"{root}.py" or source.startswith(root + os.sep)


def _unload_modules(directory: Path) -> None:
    if any(directory.glob("*.dist-info")):  # installed libraries cannot be imported twice
        return
    for name, module in list(sys.modules.items()):
        source = inspect.getattr_static(module, "__file__", None)
        if isinstance(source, str) and _is_module_of(directory, name, source):
            sys.modules.pop(name, None)


def activate_plug_in_directory(directory: Path) -> None:
    """Make the next import of a module in `directory` read its current source.

    A notebook's process outlives edits and changes of directory, and would otherwise run old code
    under the identity of the new. Workers that start later inherit the import path.
    """
    directory = directory.resolve()
    _plug_in_directories.setdefault(directory, str(directory) not in sys.path)
    for known_directory, was_added in list(_plug_in_directories.items()):
        _unload_modules(known_directory)
        if was_added and known_directory != directory and str(known_directory) in sys.path:
            sys.path.remove(str(known_directory))
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    # Cached bytecode would hide an edit of equal length that is made within one second.
    sys.dont_write_bytecode = True
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    importlib.invalidate_caches()


def _list_imports(file: Path, import_root: Path) -> Iterator[tuple[Path, str]]:
    """Yield (base directory, dotted name) for every import in `file`, inside functions too."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield import_root, alias.name
        elif isinstance(node, ast.ImportFrom):
            base = file.parents[node.level - 1] if node.level else import_root
            for alias in node.names:
                yield base, f"{node.module}.{alias.name}" if node.module else alias.name


def _find_imported_files(file: Path, import_root: Path) -> Iterator[Path]:
    """Yield the modules and packages under `import_root` that `file` imports."""
    for path, dotted_name in _list_imports(file, import_root):
        for name in dotted_name.split("."):
            path /= name
            for candidate in (path.with_suffix(".py"), path / "__init__.py"):
                if candidate.is_file():
                    yield candidate


def _hash_module_sources(module_name: str, source: Path) -> dict[str, str]:
    """Return the digests of `source` and of the user's files that it imports, transitively."""
    depth = module_name.count(".")
    if source.stem == "__init__":
        depth += 1
    import_root = source.parents[depth]
    scope = import_root
    if import_root.name in _INSTALL_DIRECTORIES:  # other installed packages are not the plug-in's
        scope = import_root / module_name.partition(".")[0]

    digests = {}
    pending_files = [source]
    while pending_files:
        file = pending_files.pop()
        key = file.relative_to(import_root).with_suffix("").as_posix()
        if key not in digests:
            digests[key] = hash_file(file)
            imported_files = _find_imported_files(file, import_root)
            pending_files += [path for path in imported_files if path.is_relative_to(scope)]
    return digests


def hash_plug_in_sources(*components: object) -> dict[str, str]:
    """Hash the files that define the classes of `components`, and the files that those import.

    fer_lab, the standard library and classes without a source file (as in a notebook) are skipped.

    Returns:
        The SHA-256 of each file, by its path from the import root, without the suffix.
    """
    module_names = {
        cls.__module__
        for component in components
        for cls in type(unwrap_plug_in(component)).__mro__
    }
    digests: dict[str, str] = {}
    for module_name in module_names:
        package = module_name.partition(".")[0]
        if package == "fer_lab" or package in sys.stdlib_module_names:
            continue
        source = getattr(importlib.import_module(module_name), "__file__", None)
        if source and source != "<stdin>":
            digests = _hash_module_sources(module_name, Path(source)) | digests
    return digests
