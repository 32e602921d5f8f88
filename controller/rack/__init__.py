"""Changes, repairs and fails over a rack.

`model` holds the wanted state and what is known of the devices. `changes`, `failover`, `rebalance` and
`supervisor` edit that state, and then call `reconciler`, which alone writes tables, programs and shard
assignments to the devices.
"""
