"""The stored state, in SQLite or etcd."""
