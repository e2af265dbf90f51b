//! Drives the real binary through sockets, with a client of its own.
