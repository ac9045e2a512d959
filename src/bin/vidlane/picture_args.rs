//! The options that say what the input's samples mean, and what is done to the picture.

use vidlane::{Input, Matrix, Range, Transform};

use crate::values::one_of;

const MATRICES: &[(&str, Matrix)] = &[("bt601", Matrix::Bt601), ("bt709", Matrix::Bt709), ("bt2020", Matrix::Bt2020)];
const RANGES: &[(&str, Range)] = &[("limited", Range::Limited), ("full", Range::Full)];

#[derive(Clone, clap::Args)]
pub struct SourceArgs {
    /// [default: the file's tag, else bt601 below 720 lines and bt709 from there]
    #[arg(long, value_name = "MATRIX", ignore_case = true, value_parser = one_of(MATRICES))]
    input_matrix: Option<Matrix>,

    /// [default: the file's tag, else limited for YUV and full for the rest]
    #[arg(long, value_name = "RANGE", ignore_case = true, value_parser = one_of(RANGES))]
    input_range: Option<Range>,
}

impl SourceArgs {
    pub fn apply(&self, input: Input) -> Input {
        let input = self.input_matrix.into_iter().fold(input, Input::matrix);
        self.input_range.into_iter().fold(input, Input::range)
    }
}

#[derive(clap::Args)]
pub struct PictureArgs {
    /// [default: the source's, and bt709 for RGB]
    #[arg(long, value_name = "MATRIX", ignore_case = true, value_parser = one_of(MATRICES))]
    output_matrix: Option<Matrix>,

    /// [default: limited]
    #[arg(long, value_name = "RANGE", ignore_case = true, value_parser = one_of(RANGES))]
    output_range: Option<Range>,

    /// Bits per sample
    #[arg(long, value_name = "BITS", value_parser = one_of(&[("8", 8u8), ("10", 10)]))]
    depth: Option<u8>,
}

impl PictureArgs {
    pub fn transform(&self) -> Transform {
        let transform = self.output_matrix.into_iter().fold(Transform::new(), Transform::matrix);
        let transform = self.output_range.into_iter().fold(transform, Transform::range);
        self.depth.into_iter().fold(transform, Transform::depth)
    }
}
