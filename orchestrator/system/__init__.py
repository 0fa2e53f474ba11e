"""The host that a process runs on: devices, memory, process-wide settings and child processes."""
