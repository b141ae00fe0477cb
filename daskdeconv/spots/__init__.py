"""Cell-type proportions of spatial spots."""
