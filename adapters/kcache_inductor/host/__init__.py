"""The key parts that describe this host: its installs, devices and C++ toolchain."""
