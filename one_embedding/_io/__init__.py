"""Files that survive a crash: atomic writes, locks and checksummed documents. It knows nothing of tables."""
