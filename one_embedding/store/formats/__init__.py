"""Other people's file formats, as sources and destinations of rows."""
