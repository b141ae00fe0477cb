"""Proportions and expression of a tumour and its normal components (DeMixT)."""
