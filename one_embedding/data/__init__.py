"""From files to examples: sources, value rules, schema and batches. It knows no model."""
