//! From what is asked for to what will be done. Planning is pure: it does no I/O, and its results print.

pub mod picture;
