"""Mapping blocks over Dask into a resumable result store. No biology."""
