"""The formats of export, and how a path tells them apart."""

from pathlib import Path

from tfagents_lite.errors import UserError
from tfagents_lite.policies.export.base import ExportedModel
from tfagents_lite.policies.export.litert import LiteRTModel
from tfagents_lite.policies.export.onnx import OnnxModel
from tfagents_lite.policies.export.saved_model import SavedModel

FORMATS: dict[str, type[ExportedModel]] = {
    "saved_model": SavedModel,
    "litert": LiteRTModel,
    "onnx": OnnxModel,
}
_OTHER_SUFFIXES = (".h5", ".hdf5", ".keras", ".pb", ".pt", ".pth", ".pkl", ".zip", ".npz")


def format_to_write(path: Path, asked: str | None) -> type[ExportedModel]:
    """Returns the format that was asked for, or else the one that the path's suffix names."""
    suffix = path.suffix.lower()
    if asked is not None and asked not in FORMATS:
        raise UserError(f'format is "saved_model", "litert" or "onnx", not {asked!r}.')
    if asked is None and suffix in _OTHER_SUFFIXES:
        raise UserError(
            f"Cannot export as {suffix}. Name a .onnx file for ONNX, a .tflite file for LiteRT, "
            "or a folder for a SavedModel."
        )
    named = next((kind for kind in FORMATS.values() if kind.suffix == suffix), None)
    chosen = FORMATS[asked] if asked else named or SavedModel
    if named and named is not chosen:
        raise UserError(f"{path} ends like {named.title}, but format is {asked}. Leave format out.")
    if path.is_dir() if chosen.suffix else path.is_file():
        needed = "file" if chosen.suffix else "folder"
        raise UserError(f"{path} exists, and is not the {needed} that {chosen.title} needs.")
    return chosen


def format_of(path: Path) -> type[ExportedModel] | None:
    """Returns the format of an export of any name, or None if `path` holds none."""
    if not path.is_file():
        return SavedModel if (path / "saved_model.pb").is_file() else None
    with open(path, "rb") as file:
        start = file.read(8)
    if start[4:] == b"TFL3":
        return LiteRTModel
    return OnnxModel if start[:1] == b"\x08" else None  # The tag of its first field, a version.
