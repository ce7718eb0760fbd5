"""Devices, array exchange, launching and recording."""
