"""Explaining a model: as a whole (`whole`), by row (`rows`), and what training sets aside for both (`study`)."""
