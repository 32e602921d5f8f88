"""The P4 back end: entries for the fixed pipeline in p4src/, on v1model and on Tofino."""
