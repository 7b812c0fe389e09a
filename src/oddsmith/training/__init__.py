"""From labelled rows to a `Model`."""
