"""Describes each traffic class for report.html: its packets, its source lines and its treatment."""
