//! `vidlane trigger`.

use std::path::PathBuf;

use anyhow::Result;

use crate::config::Segments;
use crate::record::send_trigger;

#[derive(clap::Args)]
#[command(after_help = "Example:
  vidlane record door=rtsp://192.168.1.20/stream1 -o recordings --pre-roll 10s --post-roll 20s &
  vidlane trigger recordings door

It returns once the recorder has taken the trigger. Whoever may write to the folder may trigger.")]
pub struct Args {
    /// The folder that the camera is recorded into
    folder: PathBuf,

    /// The camera's name
    camera: String,
}

pub fn run(args: &Args) -> Result<()> {
    Ok(send_trigger(&Segments::new(&args.folder, &args.camera))?)
}
