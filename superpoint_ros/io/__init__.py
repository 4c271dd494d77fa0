"""Files, bags and datasets: sources, writers and atomic output."""
