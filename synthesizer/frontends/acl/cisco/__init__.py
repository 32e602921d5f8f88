"""Cisco-style ACLs: IOS, IOS XR, NX-OS and EOS."""
