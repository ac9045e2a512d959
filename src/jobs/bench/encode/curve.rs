//! Compares two encoders' sizes at equal quality: Bjøntegaard's delta rate, with straight lines between the points.

/// One clip's size in bytes and luma PSNR, at each of several QPs from the coarsest.
pub struct Curve(pub Vec<(f64, f64)>);

impl Curve {
    /// How much larger this is than the anchor, as a share, over the PSNRs that both reach. Not a number, if none.
    pub fn over(&self, anchor: &Self) -> f64 {
        const STEPS: u32 = 200;
        let low = self.0[0].1.max(anchor.0[0].1);
        let high = self.0[self.0.len() - 1].1.min(anchor.0[anchor.0.len() - 1].1);
        let psnrs = (0..STEPS).map(|step| low + (high - low) * (f64::from(step) + 0.5) / f64::from(STEPS));
        (psnrs.map(|psnr| self.log_size(psnr) - anchor.log_size(psnr)).sum::<f64>() / f64::from(STEPS)).exp_m1()
    }

    fn log_size(&self, psnr: f64) -> f64 {
        let Some(&[(size, low), (next_size, high)]) =
            self.0.windows(2).find(|pair| (pair[0].1..pair[1].1).contains(&psnr))
        else {
            return f64::NAN;
        };
        size.ln() + (next_size / size).ln() * (psnr - low) / (high - low)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_compared_at_equal_quality_and_not_at_equal_qp() {
        let anchor = Curve(vec![(100.0, 30.0), (200.0, 33.0), (400.0, 36.0)]);
        assert!((Curve(vec![(220.0, 33.0), (880.0, 39.0)]).over(&anchor) - 0.1).abs() < 1e-9);
        assert!(Curve(vec![(100.0, 40.0), (200.0, 43.0)]).over(&anchor).is_nan());
    }
}
