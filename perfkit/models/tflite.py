"""The metadata of a TFLite file, which OpenVINO does not read."""

import contextlib
import struct
import zipfile
from pathlib import Path
from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table

MAX_PACKED_BYTES = 2**24
_NORMALIZATION = 1  # In the union ProcessUnitOptions.


def packed_texts(path: Path) -> dict[str, str]:
    """The label lists and notes that are zipped onto the end of the file."""
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as packed:
        texts = (f for f in packed.infolist() if f.filename.endswith((".txt", ".json")))
        small = (file for file in texts if file.file_size < MAX_PACKED_BYTES)
        return {file.filename: packed.read(file).decode("utf-8-sig", "replace") for file in small}
    return {}


def normalization(path: Path) -> dict[str, Any]:
    """The input's `mean` and `scale`. Fields are numbered as in TFLite's two schemas."""
    with contextlib.suppress(struct.error, IndexError, StopIteration):
        model = _root(path.read_bytes())
        entry = next(e for e in _tables(model, 6) if e.String(_at(e, 0)) == b"TFLITE_METADATA")
        buffer = _tables(model, 4)[entry.Get(number_types.Uint32Flags, _at(entry, 1))]
        subgraph = _tables(_root(buffer.String(_at(buffer, 0))), 3)[0]
        for unit in _tables(_tables(subgraph, 2)[0], 4):
            if unit.Get(number_types.Uint8Flags, _at(unit, 0)) == _NORMALIZATION:
                options = Table(unit.Bytes, unit.Indirect(_at(unit, 1)))
                return {
                    name: options.GetVectorAsNumpy(
                        number_types.Float32Flags, _at(options, n) - options.Pos
                    )
                    for n, name in enumerate(("mean", "scale"))
                }
    return {}


def _root(data: bytes) -> Table:
    return Table(data, struct.unpack_from("<I", data)[0])


def _at(table: Table, field: int) -> int:
    if not (offset := table.Offset(4 + 2 * field)):
        raise IndexError(field)
    return table.Pos + offset


def _tables(table: Table, field: int) -> list[Table]:
    offset = _at(table, field) - table.Pos
    places = range(table.Vector(offset), table.Vector(offset) + 4 * table.VectorLen(offset), 4)
    return [Table(table.Bytes, table.Indirect(place)) for place in places]
