"""Programs that every rank runs. Each asserts as it goes, or saves what a test then compares."""
