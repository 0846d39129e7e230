//! The a5 chip for argtape's simulator.
