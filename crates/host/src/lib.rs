//! argtape's host-side collector: drains the device's rings into a tape.
