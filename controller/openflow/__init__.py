"""An OpenFlow 1.3 switch: the layout of a rack's entries on it, and its driver."""
