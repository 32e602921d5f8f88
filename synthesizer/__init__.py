"""Text in, tables out: pure passes over frozen data. `driver` lists them in order."""
