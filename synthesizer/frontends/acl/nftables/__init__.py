"""nftables rulesets.

`tokens.py` and `commands.py` read a file into the tables of `ruleset.py`. A rule stays a row of tokens
until a packet can reach it. Then `rules.py` parses it into the form of the package `netfilter`.
"""
