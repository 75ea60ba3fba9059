"""Rules for nodes that a parser misreads or a builder fails on."""
