//! Vectorised twins of the plain conversions.
