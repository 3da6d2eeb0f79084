"""An output's numbered versions: making one current, storing them and removing them."""
