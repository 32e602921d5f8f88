"""The driver for an OpenFlow 1.3 switch, with its safeguards for Open vSwitch."""
