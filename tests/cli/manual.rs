//! Completions and manual pages, as the shell and `man` take them.

use crate::support::studio::*;

#[test]
fn bash_completes_an_option_of_a_command() {
    let studio = Studio::new();
    let completing =
        "COMP_WORDS=(vidlane transcode --lad) COMP_CWORD=2; _vidlane vidlane --lad transcode; echo $COMPREPLY";
    studio.write("script", studio.vidlane("completions bash").stdout + completing);
    assert_eq!(Run::of(&mut studio.command("bash", "script")).stdout, "--ladder\n");
    assert!(
        ["zsh", "fish"].iter().all(|shell| studio.vidlane(&format!("completions {shell}")).stdout.contains("ladder"))
    );
}

#[test]
fn each_command_has_a_page() {
    let studio = Studio::new();
    assert!(studio.vidlane("man").stdout.contains(r"vidlane\-transcode(1)"));
    assert_eq!(studio.vidlane("man -o man1").status, Some(0));
    assert!(String::from_utf8(studio.read("man1/vidlane-transcode.1")).unwrap().contains(r"\-\-ladder"));
    studio.vidlane("man -o man1/vidlane.1").assert_fails(1, "can't write to man1/vidlane.1");
}
