"""Reading JSON and CSV files as streams: of transactions, or of a source's messages."""
