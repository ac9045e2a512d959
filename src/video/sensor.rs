//! How a camera sensor's raw samples become colour.

/// How a Bayer sensor's raw samples become colour.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sensor {}
