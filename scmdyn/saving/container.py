"""One safetensors file that holds a JSON description and its arrays, written atomically."""

import json
import os
import secrets
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from scmdyn._arguments import check_limit
from scmdyn._arrays import Array
from scmdyn._errors import InputError

#: Raise it when the files change, and add a step to `migrations`.
VERSION = 2
MOST_BYTES = 6 * 10**9  # the largest forecast takes 4.4e9
MOST_DESCRIPTION = 8 * 10**7  # safetensors takes a header of 1e8 bytes
_BYTES_AN_ENTRY = 80  # of that header, for an array's type, shape and place


def checked_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f'path must be the name of a file, such as "world.scmdyn", not {path!r}.')
    return Path(path).expanduser()


def write(path: Path, description: Any, arrays: Mapping[str, Array]) -> None:
    """The arrays must be contiguous. Whatever happens, `path` is the old file or the new one."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}. Make it, or save somewhere else.")
    if target.exists() and not target.is_file():
        raise InputError(f'{path} is not a file. Give a file name, such as "world.scmdyn".')
    text, cure = json.dumps(description, allow_nan=False, separators=(",", ":")), "Save fewer runs."
    header = len(json.dumps(text)) + sum(len(name) + _BYTES_AN_ENTRY for name in arrays)
    check_limit(header, MOST_DESCRIPTION, f"bytes of description in {path}", cure)
    size = header + sum(array.nbytes for array in arrays.values())
    check_limit(size, MOST_BYTES, f"bytes in {path}", cure)
    metadata = {"format": "scmdyn", "version": str(VERSION), "description": text}
    metadata["checksum"] = _checksum(text, arrays)
    folder = target.with_name(f".scmdyn-{secrets.token_hex(8)}")
    folder.mkdir()  # safetensors may make a temporary file of its own
    try:
        draft = folder / "draft"
        draft.touch()
        mode = (target if target.exists() else draft).stat().st_mode
        save_file(dict(arrays), draft, metadata)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(target)
    except SafetensorError as error:
        raise OSError(f"{path} could not be written, and is as it was: {error}") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def read(path: Path) -> tuple[int, Any, dict[str, Array]]:
    """The version, the description and the arrays, whose sizes safetensors checks."""
    try:
        size = path.stat().st_size
        check_limit(size, MOST_BYTES, f"bytes in {path}", "No saved file is so large.")
        if not path.is_file():
            raise InputError(f"{path} is not a file. Give the name that was passed to save.")
        with path.open("rb"), safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    except (SafetensorError, TypeError, AttributeError) as error:  # the last two for odd dtypes
        raise damaged(path, str(error)) from error
    text = metadata.get("description", "")
    if metadata.get("checksum") != _checksum(text, arrays):
        raise damaged(path, "its checksum does not match")
    try:
        return int(metadata["version"]), json.loads(text), arrays
    except (ValueError, RecursionError) as error:
        raise damaged(path, "its description is not JSON") from error


def damaged(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path} is damaged, or is not a file that scmdyn saved ({reason}). Copy it again or "
        "save it again. Tracks are read with sd.read_tracks."
    )


def _check_version(path: Path, metadata: Mapping[str, str]) -> None:
    version = metadata.get("version", "")
    if metadata.get("format") != "scmdyn" or not version.isdecimal() or int(version) < 1:
        raise damaged(path, "it does not name the format and its version")
    if int(version) > VERSION:
        raise InputError(
            f"{path} is from a newer scmdyn: it has version {version} of the format, and this "
            f"release reads up to {VERSION}. Upgrade scmdyn."
        )


def _checksum(text: str, arrays: Mapping[str, Array]) -> str:
    crc = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype.name} {list(array.shape)}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).data, crc)
    return f"{crc:08x}"
