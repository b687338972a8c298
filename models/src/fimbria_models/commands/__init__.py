"""One file for each group of subcommands. They import what they need late: PyTorch loads slowly."""
