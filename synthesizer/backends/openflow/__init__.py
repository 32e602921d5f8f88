"""The OpenFlow 1.3 back end, for the standard's fields alone or with Open vSwitch's."""
