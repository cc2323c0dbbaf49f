"""The file: named arrays in safetensors, with a JSON manifest that carries version and checksum."""

import json
import os
import secrets
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from jaxens.io.schema import VERSION

MANIFEST_KEY = "jaxens"
MAX_MANIFEST_BYTES = 99_000_000  # safetensors reads no header above 100 MB.
# What safetensors both writes from NumPy and reads back into it.
DTYPES = {"bool", "bfloat16", "float16", "float32", "float64", "complex64"}
DTYPES |= {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}

Arrays = dict[str, np.ndarray]


def write(path: Path, body: Any, arrays: Arrays) -> None:
    """Write a file whole or not at all."""
    manifest = {"version": VERSION, "checksum": checksum(body, arrays), "body": body}
    metadata = {MANIFEST_KEY: json.dumps(manifest)}
    # Each array has an entry in the header too, with its name, type, shape and place.
    size = len(json.dumps([metadata, list(arrays)])) + 128 * len(arrays)
    if size > MAX_MANIFEST_BYTES:
        raise ValueError(
            f"the file would hold {size / 1e6:,.0f} MB of text, such as levels and labels, past "
            f"the limit of {MAX_MANIFEST_BYTES / 1e6:.0f} MB; shorten them, or use pickle"
        )
    content = safetensors.numpy.save(arrays, metadata)
    path = Path(os.path.realpath(path))  # Write through a link, and do not replace it.
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is a folder or a device; give the path of a file")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent}")
    draft = path.with_name(f".jaxens-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path) -> tuple[Any, Arrays, int]:
    """Return the body, arrays and version of a file that is whole and of a known version."""
    path.open("rb").close()  # Python names the cause of an unreadable path; safetensors does not.
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            manifest = _manifest(file.metadata() or {})
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is cut short, damaged or no jaxens file ({error})") from error
    if manifest["checksum"] != checksum(manifest["body"], arrays):
        raise ValueError("it is damaged: its content does not match its checksum")
    return manifest["body"], arrays, manifest["version"]


def _manifest(metadata: dict[str, str]) -> dict[str, Any]:
    if MANIFEST_KEY not in metadata:
        raise ValueError("it is a safetensors file, but jaxens did not write it")
    manifest = json.loads(metadata[MANIFEST_KEY])
    version = manifest["version"]
    if version > VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads up to {VERSION}; "
            "upgrade jaxens"
        )
    if version not in range(1, VERSION + 1):
        raise ValueError(f"it is damaged: there is no format version {version}")
    return manifest


def checksum(body: Any, arrays: Arrays) -> int:
    """Return a CRC-32 of the content. It finds accidents, and is no defence against forgery."""
    layout = [[name, arrays[name].dtype.name, arrays[name].shape] for name in sorted(arrays)]
    crc = zlib.crc32(json.dumps([body, layout]).encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return crc
