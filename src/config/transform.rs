//! What is done to the picture on its way to an output.

use crate::video::{Matrix, Range};

/// What is done to the picture on its way to an output. By default, only what the encoder needs.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Transform {
    pub(crate) matrix: Option<Matrix>,
    pub(crate) range: Option<Range>,
    pub(crate) depth: Option<u8>,
}

impl Transform {
    /// Changes nothing that needn't change.
    pub fn new() -> Self {
        Self::default()
    }

    /// The output's matrix. The default is the source's, and BT.709 for RGB.
    pub fn matrix(self, matrix: Matrix) -> Self {
        Self { matrix: Some(matrix), ..self }
    }

    /// The output's range. The default is limited.
    pub fn range(self, range: Range) -> Self {
        Self { range: Some(range), ..self }
    }

    /// The output's bits per sample: 8 or 10.
    pub fn depth(self, bits: u8) -> Self {
        Self { depth: Some(bits), ..self }
    }
}
