"""A line's comment gives its outcome, and then any hazard. Other lines must have no hazard."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch
from PIL import Image

warnings.simplefilter("ignore")
ids, weights = np.array([1, 2**53 + 1]), np.ones(2, "float32")


def with_pandas():
    frame = pd.DataFrame({"id": ids, "weight": weights})  # copied
    frame.describe().groupby("id").sum()
    frame["id"].to_numpy()  # shared
    np.asarray(frame["id"])  # shared
    pd.Series(ids, copy=False)  # shared
    pd.Series([1, 2], index=ids)
    frame.to_numpy()  # copied narrowed
    print(frame.values)  # copied narrowed
    pd.Series([2**53 + 1, None], dtype="Int64").to_numpy()  # copied narrowed
    pd.Series([1, None], dtype="Int64").to_numpy()  # copied
    pd.Series(["a", "b"]).to_numpy()  # copied
    pd.Series(["a", "b"], dtype="category").to_numpy()  # copied
    pd.Series(pd.to_datetime(["2020-01-01"])).to_numpy()  # shared
    column = frame["weight"].to_numpy()  # shared
    torch.from_numpy(column).mul_(2)  # shared read-only-write
    tensor = torch.from_numpy(frame["id"].to_numpy())  # shared
    frame.iloc[0, 0] = 7
    print(tensor)


def with_polars():
    buffer = weights.copy()
    series = pl.Series("weight", buffer)  # shared immutable-write
    frame = pl.DataFrame({"id": ids, "weight": buffer})  # shared immutable-write
    buffer += 1
    frame.to_numpy()  # copied narrowed
    np.asarray(pl.Series([2**53 + 1, None]))  # copied narrowed
    pl.Series([1, None]).to_numpy()  # copied
    pl.Series(["a"]).to_numpy()  # copied
    pl.Series([True]).to_numpy()  # copied
    pl.Series(np.arange(9)[::2])  # copied
    series = series * 2
    series.to_numpy(writable=True)[0] = 1  # copied
    torch.from_numpy(series.to_numpy()).add_(1)  # shared read-only-write
    series.to_arrow()  # shared
    frame.to_pandas()  # copied
    frame.select("weight").to_torch().add_(1)  # copied


def with_arrow():
    buffer = weights.copy()
    array = pa.array(buffer)  # shared immutable-write
    table = pa.table({"id": ids, "weight": buffer})  # shared immutable-write
    nested = pa.table({"weight": pa.array(buffer)})  # shared immutable-write
    buffer += 1
    torch.from_dlpack(nested["weight"].chunk(0)).zero_()  # shared read-only-write
    for step in range(3):
        (again := np.zeros(4))[:] = step
        pa.table({"a": again}).group_by("a").aggregate([])  # shared
        again += 1
    table["id"].to_numpy()  # shared
    pa.chunked_array([[1], [2]]).to_numpy()  # copied
    pa.array([2**53 + 1, None]).to_numpy(zero_copy_only=False)  # copied narrowed
    array = pa.array([1.0, 2.0])
    torch.from_dlpack(array[1:])  # shared
    torch.from_dlpack(array).add_(1)  # shared read-only-write
    pa.Tensor.from_numpy(buffer).to_numpy()  # shared
    pl.from_arrow(table)  # shared
    table.to_pandas()  # copied
    pa.table({"id": [2**53 + 1, None], "name": ["a", "b"]}).to_pandas()  # copied narrowed


def with_pillow():
    pixels = np.zeros((4, 4, 3), "uint8")
    image = Image.fromarray(pixels)  # copied
    Image.fromarray(pixels[..., 0].copy())  # shared
    Image.frombuffer("L", (2, 2), bytes(4), "raw", "L", 0, 1)  # shared
    Image.fromarray(np.full((2, 2), 1e300))  # narrowed narrowed
    array = np.array(image)  # copied
    torch.from_numpy(array).add_(1)  # shared
    array = np.asarray(image)  # copied
    torch.from_numpy(array).add_(1)  # shared read-only-write


for part in (with_pandas, with_polars, with_arrow, with_pillow):
    part()
