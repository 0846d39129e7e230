//! The a2a3 chip for argtape's simulator.
