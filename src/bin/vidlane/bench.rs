//! `vidlane bench`.

use anyhow::Result;

use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _terminal: &Terminal) -> Result<()> {
    anyhow::bail!("there is no benchmark to run")
}
