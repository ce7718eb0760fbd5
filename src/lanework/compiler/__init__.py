"""From a Python function to source code for a device. Nothing here touches a device."""
