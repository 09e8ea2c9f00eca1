"""From files and arrays to samples: the schema, tables, images and windows."""
