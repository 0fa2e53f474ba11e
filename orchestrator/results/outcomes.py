"""The per-image outcomes of a trial, and their Parquet encoding of about ten bytes per image."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

# The prediction that is stored for every image from the first non-finite output on.
INVALID_PREDICTION = -1
# Rows are in stream order. `label` and `prediction` are indices into the model's outputs.
OUTCOMES_SCHEMA = pa.schema(
    {
        "corruption": pa.dictionary(pa.int32(), pa.string()),
        "severity": pa.int8(),
        "image": pa.int32(),
        "label": pa.int32(),
        "prediction": pa.int32(),
        "confidence": pa.float32(),
        # The logarithm is stored because the probability underflows float32 if the model has collapsed.
        "label_log_probability": pa.float32(),
    }
)
# These columns have too many distinct values for dictionary encoding.
_HIGH_CARDINALITY_COLUMNS = ("image", "confidence", "label_log_probability")
# A float32 has 24 bits of precision. The bits that are dropped are below the rounding error of any network.
_STORED_MANTISSA_BITS = 20


def round_mantissa(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Round `values` to a relative precision of about 1e-6, which saves one byte per image after compression."""
    mantissa, exponent = np.frexp(values)
    rounded_mantissa = np.round(mantissa * 2**_STORED_MANTISSA_BITS)
    return np.asarray(np.ldexp(rounded_mantissa, exponent - _STORED_MANTISSA_BITS), np.float32)


def serialize_outcomes(table: pa.Table) -> bytes:
    """Encode a table that has `OUTCOMES_SCHEMA` as a Parquet file."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        compression="zstd",
        use_dictionary=[name for name in OUTCOMES_SCHEMA.names if name not in _HIGH_CARDINALITY_COLUMNS],
        column_encoding=dict.fromkeys(_HIGH_CARDINALITY_COLUMNS, "BYTE_STREAM_SPLIT"),
        write_statistics=False,
        write_page_checksum=True,
    )
    return bytes(sink.getvalue().to_pybytes())


class Outcomes:
    """The columns of an outcomes table as arrays of shape (image_count,), each converted on first access.

    Args:
        table: A table with the columns of `OUTCOMES_SCHEMA` that the caller accesses.
        rows: A boolean mask or slice that selects rows of `table`. The default selects all of them.
    """

    def __init__(self, table: pa.Table, rows: NDArray[np.bool_] | slice = slice(None)) -> None:
        self._table = table
        self._rows = rows

    @classmethod
    def split_by_corruption(cls, table: pa.Table, corruptions: Sequence[str]) -> dict[str, Outcomes]:
        """Return the outcomes of each of `corruptions`, all of which must occur in `table`."""
        column = table["corruption"].combine_chunks()
        names = column.dictionary.to_pylist()
        name_indices = column.indices.to_numpy()
        return {name: cls(table, name_indices == names.index(name)) for name in corruptions}

    def _get_column(self, name: str) -> np.ndarray:
        return np.asarray(self._table[name].to_numpy()[self._rows])

    @cached_property
    def image(self) -> NDArray[np.int64]:
        return self._get_column("image").astype(np.int64)

    @cached_property
    def label(self) -> NDArray[np.int64]:
        return self._get_column("label").astype(np.int64)

    @cached_property
    def prediction(self) -> NDArray[np.int64]:
        return self._get_column("prediction").astype(np.int64)

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.prediction == self.label)

    @cached_property
    def confidence(self) -> NDArray[np.float64]:
        return self._get_column("confidence").astype(np.float64)

    @cached_property
    def loss(self) -> NDArray[np.float64]:
        """The negative log-probability of the label."""
        return -self._get_column("label_log_probability").astype(np.float64)
