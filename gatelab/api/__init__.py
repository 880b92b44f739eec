"""The public functions. Each command is a thin call of one of them."""
