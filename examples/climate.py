"""A monthly climatology, the anomalies from it, and their regional means, from a DataArray with NaNs.

The same function runs in memory and, lazily, over Dask. `opwright bench --jobs climate` times it beside flox.

    python examples/climate.py [--years 10] [--latitudes 90] [--dask]
"""

import argparse
from typing import Any

import numpy as np
import xarray as xr

import opwright as ow


def temperatures(years: int, latitudes: int, seed: int = 0) -> tuple[xr.DataArray, xr.DataArray]:
    """Made-up daily values with gaps, and a mask of 24 regions, which is -1 elsewhere."""
    rng = np.random.default_rng(seed)
    time = xr.date_range("1991-01-01", f"{1990 + years}-12-31")
    grid = {"lat": np.linspace(-89, 89, latitudes), "lon": np.linspace(0, 358, 2 * latitudes)}
    values = rng.random((len(time), latitudes, 2 * latitudes), np.float32)
    values[values < 0.05] = np.nan
    values += 288 - 9 * np.cos(time.day_of_year.to_numpy(np.float32) / 58.1)[:, None, None]
    lat, lon = np.meshgrid(*grid.values(), indexing="ij")
    regions = np.where(np.sin(lat / 9) + np.sin(lon / 14) < 0.6, (lat + 90) // 45 * 6 + lon // 60, -1)
    return xr.DataArray(values, {"time": time} | grid), xr.DataArray(regions.astype(int), grid)


def analyse(cube: xr.DataArray, regions: xr.DataArray) -> tuple[Any, Any, Any]:
    """Arrays by (month, lat, lon), by (time, lat, lon), and by (time, region)."""
    month = cube.time.dt.month - 1
    climatology = ow.group_reduce(cube, month, reduce="mean", skip_nan=True)
    anomalies = ow.subtract(cube, ow.gather(climatology, month))
    regional = ow.group_reduce(anomalies, regions, axis=1, reduce="mean", skip_nan=True, skip_id=-1)
    return climatology, anomalies, regional


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--years", type=int, default=10)
    parser.add_argument("--latitudes", type=int, default=90)
    parser.add_argument("--dask", action="store_true")
    options = parser.parse_args()
    cube, regions = temperatures(options.years, options.latitudes)
    *_, regional = analyse(cube.chunk(time=365) if options.dask else cube, regions)
    print(xr.DataArray(regional, {"time": cube.time}, ("time", "region")).compute())
