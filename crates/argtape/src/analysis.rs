//! Compare two runs, check one, and trace bytes to their producers.
